"""The area under the ROC curve."""

import numpy as np


def auroc(negatives: np.ndarray, positives: np.ndarray) -> float:
    """The chance that a positive scores above a negative, with ties counting half."""
    if not len(negatives) or not len(positives):
        return np.nan
    ordered = np.sort(negatives)
    below = sum(np.searchsorted(ordered, positives, side) for side in ("left", "right"))
    return float(np.mean(below) / (2 * len(negatives)))
