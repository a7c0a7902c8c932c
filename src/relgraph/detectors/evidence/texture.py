"""How much fine detail an image has, and where. It runs no model, and is differentiable."""

import torch
from torch import Tensor
from torch.nn import functional

_SMALLEST_SIDE = 12
_FLOOR = 1e-3  # a quarter of an 8-bit step, so that rounding hardly shows
_SCALES, _TILES = 2, 6


def texture(images: Tensor) -> Tensor:
    """Five log sizes of each of four residuals, for brightness and colour at two scales.

    They are the residual's usual, root mean square and largest size, and its size in the quietest
    and the busiest tile. An attack leaves no tile quiet, or one far busier than the rest.
    """
    below, right = (max(0, _SMALLEST_SIDE - side) for side in images.shape[2:])
    images = functional.pad(images, (0, right, 0, below), mode="replicate")
    brightness, columns = images.mean(1, keepdim=True), []
    for planes in [brightness, images - brightness][: images.shape[1]]:
        for _ in range(_SCALES):
            across = planes.diff(2, 3)
            mixed = planes.diff(dim=2).diff(dim=3)
            for residual in (across, planes.diff(2, 2), mixed, across.diff(2, 2)):
                columns += _sizes(residual.abs().mean(1) + _FLOOR)
            planes = functional.avg_pool2d(planes, 2)
    return torch.stack(columns, 1)


def _sizes(values: Tensor) -> list[Tensor]:
    side = max(1, min(values.shape[1:]) // _TILES)
    tiles = functional.avg_pool2d(values, side, max(1, side // 2)).flatten(1)
    values = values.flatten(1)
    sizes = values.square().mean(1).sqrt(), values.amax(1), tiles.amin(1), tiles.amax(1)
    return [values.log().mean(1), *(size.log() for size in sizes)]
