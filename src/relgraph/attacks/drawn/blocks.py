"""The region of a random search, such as Square's, for the gradient engine to walk quickly."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from relgraph.attacks.drawn.chance import happens, one_of
from relgraph.attacks.engine.regions import Region
from relgraph.attacks.geometry import per_image
from relgraph.attacks.grid import rounded


@dataclass(frozen=True)
class Blocks(Region):
    """Each block of pixels is moved up or down by ε. A step turns the most useful ones round."""

    signs: Tensor
    sources: Tensor
    eps: Tensor
    block: list[int]

    @classmethod
    def around(cls, images: Tensor, eps: Tensor, block: list[int]) -> Self:
        sides = [math.ceil(side / n) for side, n in zip(images.shape[2:], block, strict=True)]
        varies = one_of(((1, sides[1]), (sides[0], 1), sides))
        signs = 2.0 * happens(0.5, *images.shape[:2], *varies) - 1
        return cls(signs.expand(-1, -1, *sides).to(images), images, per_image(eps, images), block)

    def points(self, levels: int | None) -> Tensor:
        signs = self.signs.repeat_interleave(self.block[0], 2).repeat_interleave(self.block[1], 3)
        height, width = self.sources.shape[2:]
        return rounded((self.sources + self.eps * signs[..., :height, :width]).clamp(0, 1), levels)

    def moved(self, direction: Tensor, size: Tensor) -> Self:
        gains = -self.signs * nn.functional.avg_pool2d(direction, self.block, ceil_mode=True)
        # About the share `size` of the blocks is turned.
        bar = per_image(gains.flatten(1).abs().mean(1) / size, gains) * torch.rand_like(gains) / 2
        return replace(self, signs=self.signs.where(gains <= bar, -self.signs))
