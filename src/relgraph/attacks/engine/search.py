"""Projected gradient steps on a batch, in which every setting may differ for each image."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from relgraph.attacks.engine.gradients import Look, look
from relgraph.attacks.engine.losses import Aim
from relgraph.attacks.engine.regions import Region
from relgraph.attacks.engine.rows import PerImage, Rows, for_each
from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.attacks.geometry import CLEARANCE, per_image
from relgraph.runtime import batch_size
from relgraph.runtime.precision import has_bfloat16

_STEPS_IN_FLOAT32 = 2
_FEWEST_TO_SPLIT, _FEWEST_IN_CACHE = 5, 16


@dataclass(frozen=True)
class Schedule(Rows):
    steps: Tensor
    step_size: Tensor
    decay: Tensor
    """The share of the step's size that is gone by the end."""
    momentum: Tensor
    confidence: Tensor
    """An image stops once its wrong class leads by this much."""

    @classmethod
    def of(
        cls,
        images: Tensor,
        steps: PerImage,
        step_size: PerImage,
        decay: PerImage = 0.0,
        momentum: PerImage = 0.0,
        confidence: PerImage | None = None,
    ) -> Self:
        confidence = math.inf if confidence is None else confidence
        return cls(*(for_each(v, images) for v in (steps, step_size, decay, momentum, confidence)))

    def size_at(self, step: int) -> Tensor:
        return self.step_size * (1 - self.decay * step / self.steps)

    def is_confident(self, margins: Tensor) -> Tensor:
        return margins < -self.confidence - CLEARANCE


@dataclass(frozen=True)
class _Progress(Rows):
    rows: Tensor
    velocity: Tensor
    best: Tensor
    """The point with the lowest margin, among those that succeeded."""
    lowest: Tensor

    def note(self, points: Tensor, margins: Tensor) -> None:
        is_better = margins < self.lowest
        torch.where(per_image(is_better, points), points, self.best, out=self.best)
        self.lowest.copy_(margins.where(is_better, self.lowest))

    @property
    def has_succeeded(self) -> Tensor:
        return self.lowest < 0


@dataclass(frozen=True)
class Search(Rows):
    region: Region
    aim: Aim
    schedule: Schedule
    changes: RandomChanges | None = None
    draws: int = 0
    """How many changed versions each step looks at, beside the copy itself."""
    levels: int | None = None
    allows_bfloat16: bool = False

    def run(self, model: nn.Module) -> Tensor:
        """Each image's last point. Where that fails, it is the best one that succeeded."""
        points = self.region.points(self.levels)
        if len(points) >= _FEWEST_TO_SPLIT:
            size = batch_size(model, points.shape[1:], 4096)
            # A processor is quicker while activations stay in its cache.
            size = max(size // 2, min(size, _FEWEST_IN_CACHE)) if points.is_cpu else size
            size = max(1, size // (1 + self.draws))
            if len(points) > size:
                chunks = torch.arange(len(points), device=points.device).split(size)
                return torch.cat([self[rows]._run(model) for rows in chunks])
        return self._run(model)

    def _run(self, model: nn.Module) -> Tensor:
        search, points = self, self.region.points(self.levels)
        result, rows = torch.empty_like(points), torch.arange(len(points), device=points.device)
        progress = _Progress(
            rows, torch.zeros_like(points), points.clone(), points.new_zeros(len(rows))
        )
        for step in itertools.count():
            is_done = step >= search.schedule.steps
            if is_done.all():
                break
            found = search._look(model, points, step)
            progress.note(points, found.margins)
            direction = found.direction
            if (is_done := is_done | search.schedule.is_confident(found.margins)).any():
                result[progress.rows[is_done]] = _final(points, found.margins, progress)[is_done]
                if not len(left := is_done.logical_not().nonzero()[:, 0]):
                    return result
                search, progress, direction = search[left], progress[left], direction[left]
            if search.schedule.momentum.any():
                scale = direction.flatten(1).abs().mean(1).clamp_min(1e-30)
                progress.velocity.mul_(per_image(search.schedule.momentum, direction))
                direction = progress.velocity.addcdiv_(direction, per_image(scale, direction))
            region = search.region.moved(direction, search.schedule.size_at(step))
            search, points = replace(search, region=region), region.points(self.levels)
        if progress.has_succeeded.any():
            points = _final(points, _margins(model, points, search.aim), progress)
        result[progress.rows] = points
        return result

    def _look(self, model: nn.Module, points: Tensor, step: int) -> Look:
        is_early = step + _STEPS_IN_FLOAT32 < self.schedule.steps.min()
        is_rough = self.allows_bfloat16 and has_bfloat16(points) and bool(is_early)
        found = look(model, points, self.aim, self.changes, self.draws, is_rough)
        # An image stops only on the exact margin of what will be stored.
        if self.levels and len(rows := self.schedule.is_confident(found.margins).nonzero()[:, 0]):
            stored = self.region[rows].final_points(self.levels)
            found.margins[rows] = _margins(model, stored, self.aim[rows])
        return found


@torch.no_grad()
def _margins(model: nn.Module, points: Tensor, aim: Aim) -> Tensor:
    return aim.margins(model(points.clone()))


def _final(points: Tensor, margins: Tensor, progress: _Progress) -> Tensor:
    has_lost_it = progress.has_succeeded & (margins >= 0)
    return progress.best.where(per_image(has_lost_it, points), points)
