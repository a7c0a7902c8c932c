"""Distances between activations, for arrays and for tensors alike."""

from typing import Any

import numpy as np


def like(values: Any, constants: np.ndarray) -> Any:
    """The constants as an array if `values` is one, or else as a tensor on its device."""
    if isinstance(values, np.ndarray):
        return constants
    import torch

    return torch.as_tensor(constants, dtype=values.dtype).to(values.device)


def squared_distances(points: Any, anchors: np.ndarray) -> Any:
    """(points × anchors), in float64 because the expansion cancels."""
    if not isinstance(points, np.ndarray) and points.device.type == "mps":  # which has no float64
        return squared_distances(points.cpu(), anchors).to(points)
    points = points.astype(np.float64) if isinstance(points, np.ndarray) else points.double()
    others = like(points, anchors.astype(np.float64))
    return ((points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * points @ others.T).clip(0, None)
