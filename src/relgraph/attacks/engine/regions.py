"""Where a copy may go, and how it steps there. Each region holds its images' present points."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.attacks.engine.rows import PerImage, Rows, for_each
from relgraph.attacks.geometry import lengths, movable, per_image
from relgraph.attacks.grid import rounded, rounded_at_length

_PATIENCE = 3


class Region(Rows, ABC):
    @abstractmethod
    def points(self, levels: int | None) -> Tensor:
        """The copies, on the pixel grid unless it takes a search to put them there."""

    def final_points(self, levels: int | None) -> Tensor:
        """As they will be stored."""
        return self.points(levels)

    @abstractmethod
    def moved(self, direction: Tensor, size: Tensor) -> Self:
        """After a step along `direction`, of which only the proportions count."""


@dataclass(frozen=True)
class Box(Region):
    """Each value has its own range, as in an L∞ ball or a patch."""

    current: Tensor
    lower: Tensor
    upper: Tensor

    @classmethod
    def around(cls, images: Tensor, eps: PerImage, random_start: bool) -> Self:
        reach = per_image(for_each(eps, images), images)
        start = (
            images + reach * torch.empty_like(images).uniform_(-1, 1) if random_start else images
        )
        return cls(start.clamp(0, 1), (images - reach).clamp_min(0), (images + reach).clamp_max(1))

    @classmethod
    def inside(cls, images: Tensor, mask: Tensor) -> Self:
        """Any colours where `mask` is set, starting from random ones."""
        return cls(*(images.where(~mask, value) for value in (torch.rand_like(images), 0.0, 1.0)))

    def points(self, levels: int | None) -> Tensor:
        return rounded(self.current, levels)

    def moved(self, direction: Tensor, size: Tensor) -> Self:
        stepped = self.current.addcmul(per_image(size, direction), direction.sign())
        return replace(self, current=stepped.clamp_(self.lower, self.upper))


@dataclass(frozen=True)
class Ball(Region):
    """In L2."""

    current: Tensor
    sources: Tensor
    eps: Tensor

    @classmethod
    def around(cls, images: Tensor, eps: PerImage, random_start: bool) -> Self:
        radius, start = for_each(eps, images), images
        if random_start:
            offset = torch.randn_like(images)
            length = radius * torch.rand_like(radius) / lengths(offset)
            start = (images + per_image(length, images) * offset).clamp(0, 1)
        return cls(start, images, radius)

    def points(self, levels: int | None) -> Tensor:
        return self.current

    def final_points(self, levels: int | None) -> Tensor:
        if levels is None:
            return self.current
        change = self.current - self.sources
        return rounded_at_length(self.sources, change, lengths(change).minimum(self.eps), levels)

    def moved(self, direction: Tensor, size: Tensor) -> Self:
        stepped = self.current.addcmul(per_image(size / lengths(direction), direction), direction)
        change = stepped.sub_(self.sources)
        shrinking = per_image((self.eps / lengths(change)).clamp_max(1), change)
        return replace(self, current=self.sources.addcmul(shrinking, change).clamp_(0, 1))


@dataclass(frozen=True)
class Smooth(Region):
    """An L∞ change drawn at a lower resolution. Bilinear enlarging keeps it within its bound."""

    coarse: Tensor
    sources: Tensor
    eps: Tensor

    @classmethod
    def around(cls, images: Tensor, eps: PerImage, scale: float) -> Self:
        reach = per_image(for_each(eps, images), images)
        sides = [math.ceil(side * scale) for side in images.shape[2:]]
        return cls(
            reach * images.new_empty(*images.shape[:2], *sides).uniform_(-1, 1), images, reach
        )

    def points(self, levels: int | None) -> Tensor:
        return rounded(self._unclipped().clamp_(0, 1), levels)

    def moved(self, direction: Tensor, size: Tensor) -> Self:
        unclipped, (rows, columns) = self._unclipped(), self._enlarging()
        # A clipped pixel cannot go further out, but may be drawn back in.
        coarse_direction = rows.T @ movable(direction, unclipped) @ columns
        stepped = self.coarse.addcmul(per_image(size, direction), coarse_direction.sign())
        return replace(self, coarse=stepped.clamp_(-self.eps, self.eps))

    def _unclipped(self) -> Tensor:
        rows, columns = self._enlarging()
        return self.sources + rows @ self.coarse @ columns.T

    def _enlarging(self) -> list[Tensor]:
        """A matrix for each axis, whose transpose takes a gradient back."""
        return [
            functional.interpolate(torch.eye(few)[None], many, mode="linear")[0].T.to(self.coarse)
            for few, many in zip(self.coarse.shape[2:], self.sources.shape[2:], strict=True)
        ]


@dataclass(frozen=True)
class FewPixels(Region):
    """Sparse-PGD (Zhong et al. 2024): each pixel has a colour, and the best scored take it."""

    colours: Tensor
    scores: Tensor
    chosen: Tensor
    stalls: Tensor
    sources: Tensor
    count: Tensor

    @classmethod
    def around(cls, images: Tensor, count: PerImage) -> Self:
        counts = for_each(count, images).long().clamp_max(images[0, 0].numel())
        scores = torch.randn_like(images[:, :1])
        state = torch.rand_like(images), scores, _best(scores, counts), torch.zeros_like(counts)
        return cls(*state, images, counts)

    def points(self, levels: int | None) -> Tensor:
        return rounded(self.colours.where(self.chosen, self.sources), levels)

    def moved(self, direction: Tensor, size: Tensor) -> Self:
        colours = self.colours.addcmul(per_image(size, direction), direction.sign()).clamp_(0, 1)
        share = self.scores.sigmoid()
        gain = (direction * (colours - self.sources)).sum(1, keepdim=True) * share * (1 - share)
        pace = size * math.sqrt(gain[0].numel()) / lengths(gain)
        scores = self.scores.addcmul(per_image(pace, gain), gain)
        chosen = _best(scores, self.count)
        stalls = (self.stalls + 1) * (chosen == self.chosen).flatten(1).all(1)
        # A choice that has stood still starts afresh. The search remembers its best point.
        if (is_stuck := stalls >= _PATIENCE).any():
            scores = scores.where(per_image(~is_stuck, scores), torch.randn_like(scores))
            chosen = _best(scores, self.count)
        return replace(self, colours=colours, scores=scores, chosen=chosen, stalls=stalls)


def _best(scores: Tensor, count: Tensor) -> Tensor:
    order = scores.flatten(1).topk(int(count.max())).indices
    taken = torch.arange(order.shape[1], device=order.device) < count[:, None]
    return (
        torch.zeros_like(scores.flatten(1), dtype=torch.bool)
        .scatter(1, order, taken)
        .view_as(scores)
    )


@dataclass(frozen=True)
class Joined(Region):
    """Regions of different kinds in one batch, each with its run of rows."""

    parts: Sequence[Region]
    sizes: Sequence[int]

    def __getitem__(self, rows: Tensor) -> Self:
        starts = itertools.accumulate(self.sizes, initial=0)
        within = [rows[(a <= rows) & (rows < b)] - a for a, b in itertools.pairwise(starts)]
        kept = [(part[at], len(at)) for part, at in zip(self.parts, within, strict=True) if len(at)]
        return type(self)(*zip(*kept, strict=True))

    def points(self, levels: int | None) -> Tensor:
        return torch.cat([part.points(levels) for part in self.parts])

    def final_points(self, levels: int | None) -> Tensor:
        return torch.cat([part.final_points(levels) for part in self.parts])

    def moved(self, direction: Tensor, size: Tensor) -> Self:
        steps = zip(self.parts, direction.split(self.sizes), size.split(self.sizes), strict=True)
        return replace(self, parts=[part.moved(*step) for part, *step in steps])
