"""The random changes that an attack is made to survive."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self, get_args

import torch
from torch import Tensor

from relgraph.attacks.built_in import Transformation
from relgraph.attacks.engine.rows import Rows, for_each
from relgraph.attacks.geometry import per_image
from relgraph.runtime import filters

# At strength 1. Lengths are in pixels of a 32-pixel image.
_ROTATION, _ZOOM, _SHIFT, _BLUR, _NOISE = math.radians(10), 0.1, 2.0, 1.0, 0.03


@dataclass(frozen=True)
class RandomChanges(Rows):
    """Each image's strength of each kind, where 0 is off and 1 is usual."""

    warp: Tensor
    flip: Tensor
    blur: Tensor
    noise: Tensor

    @classmethod
    def of(cls, kinds: Collection[Transformation], images: Tensor) -> Self:
        return cls(**{kind: for_each(kind in kinds, images) for kind in get_args(Transformation)})

    def __call__(self, images: Tensor) -> Tensor:
        pixel = filters.pixel_scale(images)
        turn, zoom, x, y, flip, blur, noise = images.new_empty(7, len(images)).uniform_()
        if self.warp.any() or self.flip.any():
            turn, zoom, x, y = (self.warp * (2 * draw - 1) for draw in (turn, zoom, x, y))
            cos, sin = (f(turn * _ROTATION) * (1 + zoom * _ZOOM) for f in (torch.cos, torch.sin))
            side = torch.where(flip < self.flip / 2, -1.0, 1.0)
            maps = [cos * side, -sin, x * _SHIFT * pixel, sin * side, cos, y * _SHIFT * pixel]
            images = filters.warp(images, torch.stack(maps, 1).view(-1, 2, 3))
        if self.blur.any():
            blurred = filters.gaussian_blur(images, _BLUR * pixel)
            images = images.lerp(blurred, per_image((blur * self.blur).clamp_max(1), images))
        if self.noise.any():
            sigma = per_image(noise * self.noise * _NOISE, images)
            images = images.addcmul(sigma, torch.randn_like(images)).clamp(0, 1)
        return images
