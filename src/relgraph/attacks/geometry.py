"""Arithmetic on batches of images, for attacks that follow a gradient."""

from typing import cast

from torch import Tensor

# Attacks that seek the decision boundary end this far past it, where rounding cannot undo them.
CLEARANCE = 1e-3


def per_image(values: Tensor, images: Tensor) -> Tensor:
    """Shape one value per image so that it broadcasts over `images`."""
    return values.reshape(-1, *[1] * (images.ndim - 1))


def movable(direction: Tensor, images: Tensor) -> Tensor:
    """`direction` without the components that would push a pixel out of [0, 1]."""
    return direction * ((images > 0) | (direction > 0)) * ((images < 1) | (direction < 0))


def lengths(values: Tensor) -> Tensor:
    """Each image's L2 norm, kept above zero so that it can divide."""
    return cast(Tensor, values.flatten(1).norm(dim=1).clamp_min(1e-12))
