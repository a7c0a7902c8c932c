"""Bilinear resampling whose gradients repeat exactly.

On CUDA, the backward passes of `interpolate` and `grid_sample` add atomically, in any order.
"""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional


def resize(images: Tensor, size: tuple[int, ...]) -> Tensor:
    shrinks = images.shape[-2] > size[0] or images.shape[-1] > size[1]
    if _adds_in_any_order(images):
        return cast(Tensor, _Resize.apply(images, size, shrinks))
    return functional.interpolate(images, size, mode="bilinear", antialias=shrinks)


def sample(images: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample`, with the border's values beyond it."""
    if not _adds_in_any_order(images):
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    # The backward pass of indexing sorts what it adds.
    columns, rows = (
        _neighbours(grid[..., at], images.shape[axis]) for at, axis in ((0, 3), (1, 2))
    )
    pixels = images.permute(0, 2, 3, 1)
    image = torch.arange(len(images), device=images.device)[:, None, None]
    corners = [pixels[image, y, x] * (v * u)[..., None] for y, v in rows for x, u in columns]
    return torch.stack(corners).sum(0).permute(0, 3, 1, 2)


def _adds_in_any_order(images: Tensor) -> bool:
    return images.requires_grad and not images.is_cpu


def _neighbours(places: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around each place in [−1, 1], with their weights."""
    at = (((places + 1) * length - 1) / 2).clamp(0, length - 1)
    below, share = at.floor().long(), at - at.floor()
    return [(below, 1 - share), ((below + 1).clamp_max(length - 1), share)]


class _Resize(torch.autograd.Function):
    """Resizing is a matrix on each side of the image, so its gradient is two products."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, size: tuple[int, ...], antialias: bool) -> Tensor:
        ctx.lengths, ctx.antialias = list(zip(images.shape[-2:], size, strict=True)), antialias
        return functional.interpolate(images, size, mode="bilinear", antialias=antialias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, columns = (
            functional.interpolate(
                torch.eye(before)[None, None],
                (before, after),
                mode="bilinear",
                antialias=ctx.antialias,
            )[0, 0].to(gradient)
            for before, after in ctx.lengths
        )
        return rows @ gradient @ columns.T, None, None
