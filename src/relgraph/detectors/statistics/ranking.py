"""The area under the ROC curve."""

import numpy as np


def auroc(negatives: np.ndarray, positives: np.ndarray) -> float:
    """The chance that a positive scores above a negative, with ties counting half."""
    if not len(negatives) or not len(positives):
        return np.nan
    ordered = np.sort(negatives)
    below = sum(np.searchsorted(ordered, positives, side) for side in ("left", "right"))
    return float(np.mean(below) / (2 * len(negatives)))


def classifies(outputs: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Whether they are logits of these classes, in this order: right far more often than chance."""
    chance = min(np.bincount(labels).max() / len(labels), 0.5)
    accuracy = np.mean(outputs.argmax(1) == labels)
    return bool(outputs.shape[1] == n_classes and accuracy >= chance + 0.4 * (1 - chance))
