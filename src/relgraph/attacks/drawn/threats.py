"""An attack of its own for each image: family, budget, loss, confidence and transformations."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from relgraph.attacks.drawn.blocks import Blocks
from relgraph.attacks.drawn.chance import happens, log_uniform, one_of, rectangle, uniform
from relgraph.attacks.engine.losses import Aim, Guides
from relgraph.attacks.engine.regions import Ball, Box, FewPixels, Joined, Region, Smooth
from relgraph.attacks.engine.search import Schedule, Search
from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.attacks.geometry import CLEARANCE, per_image
from relgraph.attacks.grid import rounded
from relgraph.attacks.threat import MISCLASSIFICATION
from relgraph.runtime.features import Outputs

_BISECTIONS = 4
_FINEST_IN_BFLOAT16 = 2 / 255
_LEFT_AS_FLOATS = 0.2
_DRAWN_BACK = {"gradient": 0.35, "sturdy": 0.1, "low-frequency": 0.1, "score-based": 0.2}


@dataclass(frozen=True)
class Victims:
    """Correctly classified images, on the model's device."""

    model: nn.Module
    images: Tensor
    labels: Tensor
    others: Outputs
    """Of real images, these among them. Targets, guides and confidences come from those."""
    eps: float
    """The usual budget in L∞, around which theirs are drawn."""

    def draw(self, low: float, high: float) -> Tensor:
        return log_uniform(low, high, len(self.images)).to(self.images)

    def some(self, chance: float) -> Tensor:
        return happens(chance, len(self.images)).to(self.images.device)

    def other_rows(self) -> Tensor:
        return torch.randint(len(self.others.logits), self.labels.shape).to(self.labels.device)

    def aim(self, targeted: float = 0.25) -> Aim:
        targets = self.others.logits[self.other_rows()].argmax(1)
        is_targeted = self.some(targeted) & (targets != self.labels)
        return Aim(targets.where(is_targeted, self.labels), 1 - 2 * is_targeted.long())

    def schedule(self, reach: Tensor | float, fewest: int, most: int, stops: float) -> Schedule:
        """A share `stops` ends at a confidence below that of some real image."""
        steps = self.draw(fewest, most + 1).floor()
        top = self.others.logits[self.other_rows()].topk(2).values
        confidence = (top[:, 0] - top[:, 1]) * self.draw(0.1, 1)
        confidence = confidence.where(self.some(stops), math.inf)
        size = reach * (self.draw(1.5, 4) / steps).clamp_max(1)
        return Schedule.of(self.images, steps, size, 0.5, 0.75 * self.some(0.6), confidence)

    def changes(self) -> RandomChanges:
        return RandomChanges(*(self.some(0.7) * self.draw(0.5, 1.3) for _ in range(4)))

    def run(self, search: Search, model: nn.Module | None = None) -> Tensor:
        return replace(search, allows_bfloat16=self.eps > _FINEST_IN_BFLOAT16).run(
            model or self.model
        )


def attack(family: str, victims: Victims, levels: int | None) -> Tensor:
    """A copy of each image, which may have failed. Torch is already seeded."""
    sources, copies = victims.images, _METHODS[family](victims)
    shrinks = _DRAWN_BACK.get(family, 0)
    stays_float = victims.some(_LEFT_AS_FLOATS)

    def at(share: Tensor, rows: Tensor | slice) -> Tensor:
        points = sources[rows].lerp(copies[rows], per_image(share[rows], copies))
        return points.where(per_image(stays_float[rows], points), rounded(points, levels))

    # Some are drawn back until they only just succeed, as DeepFool's and CW's copies do.
    share, rows = torch.ones_like(copies[:, 0, 0, 0]), victims.some(shrinks).nonzero()[:, 0]
    for halving in range(1, _BISECTIONS + 1) if len(rows) else ():
        with torch.no_grad():
            logits = victims.model(at(share - 0.5**halving, rows))
        works = MISCLASSIFICATION.margin(logits, victims.labels[rows]) < -CLEARANCE
        share[rows] -= works * 0.5**halving
    return at(share, slice(None))


def _gradient(victims: Victims) -> Tensor:
    """From FGSM to PGD, in L∞ for some and in L2 for the rest."""
    images, reach = victims.images, victims.eps * victims.draw(1 / 8, 1.5)
    n_box = int(victims.some(0.6).sum())
    reach[n_box:] *= 0.4 * math.sqrt(images[0].numel())
    regions: list[Region] = [
        Box.around(images[:n_box], reach[:n_box], random_start=bool(happens(0.5))),
        Ball.around(images[n_box:], reach[n_box:], random_start=False),
    ]
    joined = Joined(regions, [n_box, len(images) - n_box])
    every_row = torch.arange(len(images), device=images.device)
    return victims.run(
        Search(joined[every_row], victims.aim(), victims.schedule(reach, 1, 12, 0.6))
    )


def _sturdy(victims: Victims) -> Tensor:
    """Through transformations, and for some towards the features of a real image."""
    reach, aim = victims.eps * victims.draw(1 / 3, 1.3), victims.aim(0.15)
    rows = victims.other_rows()
    is_guided = victims.some(0.4) & (victims.others.logits[rows].argmax(1) != victims.labels)
    guides = Guides(victims.others.logits[rows], victims.others.features[rows], is_guided)
    region, aim = Box.around(victims.images, reach, False), replace(aim, guides=guides)
    schedule = victims.schedule(reach, 5, 12, 0.6)
    return victims.run(Search(region, aim, schedule, victims.changes(), 1))


def _low_frequency(victims: Victims) -> Tensor:
    reach = victims.eps * victims.draw(0.7, 2.5)
    region = Smooth.around(victims.images, reach, float(uniform(0.15, 0.55)))
    return victims.run(Search(region, victims.aim(0.1), victims.schedule(reach, 4, 10, 0.4)))


def _sparse(victims: Victims) -> Tensor:
    side = math.sqrt(victims.images[0, 0].numel())
    region = FewPixels.around(victims.images, (side * victims.draw(0.2, 1.5)).ceil())
    schedule = victims.schedule(0.7, 8, 14, 0.5)
    return victims.run(Search(region, victims.aim(0), schedule))


def _patch(victims: Victims) -> Tensor:
    mask = torch.zeros(len(victims.images), 1, *victims.images.shape[2:], dtype=torch.bool)
    for each in mask:
        each[:, *rectangle(mask.shape[2:], float(log_uniform(0.02, 0.1)))] = True
    region = Box.inside(victims.images, mask.to(victims.images.device))
    # Some grow out of the image, and not out of noise.
    start = victims.images.where(per_image(victims.some(0.5), mask), region.current)
    schedule = victims.schedule(0.8, 6, 14, 0.4)
    return victims.run(Search(replace(region, current=start), victims.aim(), schedule))


def _transfer(victims: Victims) -> Tensor:
    """Made blind, on a model that sees each image from another angle."""
    reach = victims.eps * victims.draw(0.7, 2)
    region = Box.around(victims.images, reach, random_start=False)
    schedule = victims.schedule(reach, 2, 10, 0)
    return victims.run(Search(region, victims.aim(0.1), schedule), _Askew(victims.model))


def _score_based(victims: Victims) -> Tensor:
    """What a random search leaves: blocks or stripes at the full budget, that only just succeed."""
    images, reach = victims.images, victims.eps * victims.draw(0.7, 2)
    side = min(images.shape[2:])
    block = [one_of((1, 2, max(2, side // 16), max(3, side // 8))) for _ in range(2)]
    region = Blocks.around(images, reach, block)
    schedule = replace(victims.schedule(1, 6, 12, 1), step_size=victims.draw(0.03, 0.2))
    schedule = replace(schedule, confidence=schedule.confidence / 10)
    return victims.run(Search(region, victims.aim(0), schedule))


class _Askew(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            changed = RandomChanges.of(("warp", "flip"), images)(images)
        logits: Tensor = self.model(changed)
        return logits


_METHODS: dict[str, Callable[[Victims], Tensor]] = {
    "gradient": _gradient,
    "sturdy": _sturdy,
    "low-frequency": _low_frequency,
    "sparse": _sparse,
    "patch": _patch,
    "transfer": _transfer,
    "score-based": _score_based,
}
