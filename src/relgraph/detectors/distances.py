"""Distances between activations."""

import numpy as np


def squared_distances(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(points × anchors), in float64 because the expansion cancels."""
    points, anchors = points.astype(np.float64), anchors.astype(np.float64)
    squares = (points**2).sum(1)[:, None] + (anchors**2).sum(1) - 2 * points @ anchors.T
    return np.maximum(squares, 0)
