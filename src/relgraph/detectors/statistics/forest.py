"""A random forest that is kept as arrays, and so needs no pickle."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from relgraph.storage.tensors import Arrays

_ROWS_PER_TREE = 2000
_SOFTNESS = 0.05  # in the features' own units, which are log ratios


def fit_forest(features: np.ndarray, is_positive: np.ndarray, n_trees: int, seed: int) -> Arrays:
    """The two classes weigh the same."""
    forest = RandomForestClassifier(
        n_trees,
        class_weight="balanced",
        max_samples=min(len(features), _ROWS_PER_TREE),
        random_state=seed % 2**32,
    )
    return as_arrays(forest.fit(features, is_positive))


def as_arrays(forest: RandomForestClassifier) -> Arrays:
    """All the trees' nodes in one list. A leaf is its own two children."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.stack([tree.children_left, tree.children_right], 1)
        children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
    return {
        "roots": roots,
        "children": np.concatenate(children).astype(np.int32),
        "feature": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "share": np.concatenate([tree.value[:, 0, -1] for tree in trees]).astype(np.float32),
    }


def forest_score(features: np.ndarray, forest: Arrays) -> np.ndarray:
    """The trees' mean share of positives."""
    (leaves,) = deque(_levels(features, forest), 1)
    return np.asarray(forest["share"][leaves].mean(1, dtype=np.float64))


def forest_slopes(features: np.ndarray, forest: Arrays) -> np.ndarray:
    """The score's gradient, if each split on an input's paths were a soft step."""
    slopes, rows = np.zeros(features.shape), np.arange(len(features))[:, None]
    for nodes in _levels(features, forest):
        columns, (low, high) = (
            forest["feature"][nodes],
            np.moveaxis(forest["children"][nodes], 2, 0),
        )
        distances = (features[rows, columns] - forest["threshold"][nodes]) / _SOFTNESS
        rise = (forest["share"][high] - forest["share"][low]) / (1 + distances**2)
        np.add.at(slopes, (rows, columns), rise)
    return slopes / len(forest["roots"])


def _levels(features: np.ndarray, forest: Arrays) -> Iterator[np.ndarray]:
    """Each input's node in each tree, from the roots down."""
    nodes, features = np.tile(forest["roots"], (len(features), 1)), features.astype(np.float32)
    while True:
        yield nodes
        values = np.take_along_axis(features, forest["feature"][nodes], 1)
        below = forest["children"][nodes, (values > forest["threshold"][nodes]).astype(int)]
        if np.array_equal(below, nodes):
            return
        nodes = below
