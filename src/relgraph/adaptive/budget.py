"""What the attacker may change: each value a little, all within a length, or a square."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.engine.regions import Ball, Box
from relgraph.attacks.geometry import lengths, per_image
from relgraph.attacks.grid import rounded, rounded_at_length
from relgraph.attacks.threat import Norm, Threat

_LONGEST_STRIDE = 1 / 3


@dataclass(frozen=True)
class Budget:
    threat: Threat
    size: float
    """ε, or a patch's side."""

    @classmethod
    def of(cls, settings: AdaptiveSettings, sides: tuple[int, ...], levels: int | None) -> Self:
        settings.check_feasible(sides, levels)
        threat = settings.threat.on_grid(levels)
        return cls(threat, settings.eps[0] if threat.norm is Norm.L0 else threat.eps or 0)

    @property
    def stride(self) -> float:
        """What the sizes of steps are shares of."""
        return self.size if self.threat.norm is Norm.L2 else min(self.size, _LONGEST_STRIDE)

    def region(self, images: Tensor, gradients: Tensor, random_start: bool) -> Box | Ball:
        """A patch is put at random, but mostly where the `gradients` are large."""
        if self.threat.norm is not Norm.L0:
            kind = Ball if self.threat.norm is Norm.L2 else Box
            return kind.around(images, self.size, random_start)
        pull = functional.avg_pool2d(gradients.abs().sum(1, keepdim=True), int(self.size), 1)[:, 0]
        chances = (pull.flatten(1) / lengths(pull)[:, None]) ** 6 + 1e-20
        place = torch.multinomial(chances.cpu(), 1)[:, 0].to(images.device)
        mask = squares(images, place // pull.shape[2], place % pull.shape[2], self.size)
        box = Box.inside(images, mask)
        return box if random_start else Box(images, box.lower, box.upper)

    def widest(self, changes: Tensor) -> Tensor:
        """The sizes under which `confined` leaves them as they are."""
        if self.threat.norm is Norm.L0:
            return changes.new_full((len(changes),), max(changes.shape[2:]))
        return self.threat.norm.sizes(changes)

    def confined(self, images: Tensor, changes: Tensor, sizes: Tensor, places: Tensor) -> Tensor:
        """Copies on the grid. `places` has two shares for each patch, of the room that it has."""
        levels = self.threat.levels
        if self.threat.norm is Norm.L2:
            scaled = changes * per_image(sizes / lengths(changes), changes)
            if levels is not None:
                return rounded_at_length(images, scaled, sizes, levels)
            return (images + scaled).clamp(0, 1)
        if self.threat.norm is Norm.LINF:
            changes = changes.clamp(-per_image(sizes, changes), per_image(sizes, changes))
        else:
            room = images.new_tensor(images.shape[2:]) - (sides := sizes.round())[:, None]
            tops, lefts = (places * room).round().T
            changes = changes * squares(images, tops, lefts, sides[:, None])
        return rounded((images + changes).clamp(0, 1), levels)


def nearest_in(region: Box | Ball, images: Tensor) -> Tensor:
    if isinstance(region, Box):
        return images.clamp(region.lower, region.upper)
    shares = (region.eps / lengths(images - region.sources)).clamp_max(1)
    return region.sources.lerp(images, per_image(shares, images))


def squares(images: Tensor, tops: Tensor, lefts: Tensor, sides: Tensor | float) -> Tensor:
    rows, columns = (
        torch.arange(count, device=images.device) - starts[:, None]
        for count, starts in zip(images.shape[2:], (tops, lefts), strict=True)
    )
    rows, columns = ((offsets >= 0) & (offsets < sides) for offsets in (rows, columns))
    return rows[:, None, :, None] & columns[:, None, None]
