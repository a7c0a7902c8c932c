"""A random forest that is kept as arrays, and so needs no pickle."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from relgraph.storage.tensors import Arrays

_ROWS_PER_TREE = 2000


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
    nodes, features = np.tile(forest["roots"], (len(features), 1)), features.astype(np.float32)
    while True:
        values = np.take_along_axis(features, forest["feature"][nodes], 1)
        below = forest["children"][nodes, (values > forest["threshold"][nodes]).astype(int)]
        if np.array_equal(below, nodes):
            return np.asarray(forest["share"][nodes].mean(1, dtype=np.float64))
        nodes = below
