"""Arithmetic that takes numpy's arrays and torch's tensors alike, and never imports torch."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def library_of(values: Array) -> Any:
    """numpy or torch, for the functions that both have under one name."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def like(values: Array, constants: np.ndarray) -> Array:
    """The constants as an array if `values` is one, or else as a tensor on its device."""
    if isinstance(values, np.ndarray):
        return constants
    shared: Tensor = library_of(values).as_tensor(constants, dtype=values.dtype)
    return shared.to(values.device)


def smallest(values: Array, count: int) -> Array:
    """Of each row, in ascending order."""
    if isinstance(values, np.ndarray):
        return np.sort(np.partition(values, count - 1, axis=1)[:, :count])
    return values.topk(count, largest=False).values


def squared_distances(points: Array, anchors: np.ndarray) -> Array:
    """(points × anchors), in float64 because the expansion cancels."""
    if not isinstance(points, np.ndarray) and points.device.type == "mps":  # which has no float64
        return squared_distances(points.cpu(), anchors).to(points)
    points = points.astype(np.float64) if isinstance(points, np.ndarray) else points.double()
    others = like(points, anchors.astype(np.float64))
    squares: Array = (points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * points @ others.T
    return squares.clip(0, None)
