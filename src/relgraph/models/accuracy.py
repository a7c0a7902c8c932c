"""Noticing, from a model's accuracy, that its preprocessing or its class order is wrong."""

from collections.abc import Mapping

import numpy as np
import scipy

from relgraph.errors import InputError

_FEWEST_IMAGES = 5
_BY_LUCK = 1e-6  # small, since some classes are much harder than others
_MOST_NAMED = 10


def refuse_chance_accuracy(labels: np.ndarray, predictions: np.ndarray, trained: bool) -> None:
    present, counts = np.unique(labels, return_counts=True)
    hits = np.bincount(labels, weights=predictions == labels)[present]
    balanced, chance = float(np.mean(hits / counts)), 1 / len(present)
    # A fifth of the way from chance to perfect; with many classes, thrice chance is far from it.
    lead = max(min(0.2 * (1 - chance), 2 * chance), 0.01)
    if len(present) > 1 and balanced < chance + lead:
        raise InputError(
            f"clean accuracy is {balanced:.1%} over {len(present)} classes, which is near chance. "
            "The likely causes are normalisation (the model's `mean`, `std` and `resize`; images "
            "reach it in [0, 1]) and class order (the model's `classes`)"
            + (", or too little training." if trained else ".")
        )


def failing_classes(
    labels: np.ndarray, predictions: np.ndarray, names: Mapping[int, str] | None = None
) -> str:
    """Words the classes that are never right, or that have changed places. Empty without any."""
    outputs, indices = np.unique([labels, predictions], return_inverse=True)
    confusion = np.zeros((len(outputs), len(outputs)), np.int32)
    np.add.at(confusion, tuple(indices.reshape(2, -1)), 1)
    called = [(names or {}).get(output, str(output)) for output in outputs.tolist()]
    failing = np.flatnonzero(_never_right(confusion) | _out_of_place(confusion))
    described = [
        f"class {called[row]} is right in {confusion[row, row]} of {confusion[row].sum()} images, "
        f"and mostly taken for {called[confusion[row].argmax()]}"
        for row in failing[:_MOST_NAMED]
    ]
    more = len(failing) - len(described)
    return "; ".join(described + [f"and {more} more classes"] * bool(more))


def _never_right(confusion: np.ndarray) -> np.ndarray:
    counts, hits = confusion.sum(1), confusion.diagonal()
    error_elsewhere = 1 - hits.sum() / (counts[hits > 0].sum() + 1)
    by_luck = error_elsewhere**counts * np.count_nonzero(counts)
    return (hits == 0) & (counts >= _FEWEST_IMAGES) & (by_luck < _BY_LUCK)


def _out_of_place(confusion: np.ndarray) -> np.ndarray:
    """The classes that another order suits far better. Swapped classes are right now and then."""
    hits = confusion.diagonal()
    rows, best = scipy.optimize.linear_sum_assignment(confusion, maximize=True)
    elsewhere = confusion[rows, best]
    by_luck = scipy.special.bdtr(hits, hits + elsewhere, 0.5) * len(confusion)
    return (best != rows) & (2 * elsewhere > confusion.sum(1)) & (by_luck < 0.01)
