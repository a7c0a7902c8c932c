"""Following the gradients of the model and of every score of a detector at once.

Each goal has a weight, which grows while that goal is missed and shrinks once it is met.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.adaptive.budget import Budget, nearest_in
from relgraph.adaptive.defence import Best, Defence
from relgraph.adaptive.inputs import SmoothInputs
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.engine.regions import Ball, Box
from relgraph.attacks.engine.rows import Rows
from relgraph.attacks.geometry import CLEARANCE, movable, per_image
from relgraph.attacks.threat import MISCLASSIFICATION, TARGETING, Norm, log_odds
from relgraph.detectors.base import Hurdle
from relgraph.runtime import batch_size, predict_logits

_MOMENTUM = 0.5
# As shares of the budget. Few steps are longer, so that they still cross it.
_FIRST_STEP, _LAST_STEP, _LEAST_WAY, _BOLDNESS = 0.15, 0.02, 4.0, 2.5
_GROWTH, _DECAY, _LEAST_WEIGHT = 1.25, 0.8, 0.03
_PERSUASION = 2.0  # the weight of winning a witness over, at the first step
_NEAR = 1.0  # how far above the threshold other views may still save a copy
_IMAGES_FOR_USUAL, _USUAL_QUANTILE, _FLAGGED = 32, 0.6, 100.0
_MOST_CHEAP_TARGETS = 9


@dataclass(frozen=True)
class _Attempt(Rows):
    rows: Tensor
    labels: Tensor
    targets: Tensor
    region: Box | Ball
    velocity: Tensor
    weights: Tensor
    """Of the model's goal, and then of each hurdle."""


@dataclass(frozen=True)
class Descent:
    defence: Defence
    budget: Budget
    settings: AdaptiveSettings
    rng: np.random.Generator
    others: Tensor
    """Clean images of the attacker's own."""
    transfers: bool = False
    """The copies are meant for another guard, so it is not enough that they only just pass."""

    def run(self, images: Tensor, labels: Tensor, unaware: Tensor | None = None) -> Tensor:
        """For each image, its best misclassified copy. One that was never fooled stays as it is."""
        best = Best(images, 0 if self.transfers else self._threshold)
        if unaware is not None and not self.transfers:
            scores = self.defence.scores_if_wrong(unaware, labels)
            best.offer(torch.arange(len(images)), unaware, scores)
        starts = self._past_the_veto(images, labels, best)
        first = labels if starts is None else self.defence.extractor.model(starts).argmax(1)
        ranking, gradients, n_hurdles = self._survey(images, labels, first)
        ranks = range(min(self.settings.targets, ranking.shape[1] - 1))
        for restart, rank in itertools.product(range(self.settings.restarts), ranks):
            if not len(rows := best.is_open.nonzero()[:, 0]):
                break
            targets, is_bold = ranking[rows, rank], restart % 2 == 1
            region = self.budget.region(images[rows], gradients[rows], random_start=restart > 0)
            if starts is not None and restart == rank == 0:
                region = replace(region, current=starts[rows])
            elif not is_bold:
                region = self._towards_examples(region, targets, always=restart > 0)
            state = torch.zeros_like(images[rows]), images.new_ones(len(rows), 1 + n_hurdles)
            self._descend(_Attempt(rows, labels[rows], targets, region, *state), best, is_bold)
        return best.copies

    def _past_the_veto(self, images: Tensor, labels: Tensor, best: Best) -> Tensor | None:
        """A robust witness is cheap, so it is searched first, alone, and towards more classes."""
        if (veto := self.defence.veto_alone) is None or self.budget.threat.norm is Norm.L0:
            return None
        wider = {"targets": max(_MOST_CHEAP_TARGETS, self.settings.targets)}
        search = replace(self, defence=veto, settings=self.settings.model_copy(update=wider))
        starts = search.run(images, labels)
        if not self.transfers:
            scores = veto.scores_if_wrong(starts, labels)
            stopped = (scores > self._threshold).nonzero()[:, 0]
            best.give_up(stopped, starts[stopped], scores[stopped])
        return starts

    @cached_property
    def _usual(self) -> tuple[Tensor, Tensor]:
        """For each hurdle, a score that most clean images are under, and the scores' spread."""
        with torch.no_grad():
            hurdles = self._look(self.others[:_IMAGES_FOR_USUAL], None)[1]
        scores = torch.stack([hurdle.scores for hurdle in hurdles], 1)
        return scores.quantile(_USUAL_QUANTILE, 0), scores.std(0, correction=0) + 1e-6

    def _survey(self, images: Tensor, labels: Tensor, first: Tensor) -> tuple[Tensor, Tensor, int]:
        """The wrong classes from the nearest on, the model's gradients, and how many hurdles."""
        logits, hurdles = self._look(tracked := images.detach().requires_grad_(), None)
        opinions = [logits, *(h.witness_logits for h in hurdles if h.witness_logits is not None)]
        nearness = torch.stack(
            [z.detach() / (z.detach().std(1, keepdim=True) + 1e-9) for z in opinions]
        )
        nearness = nearness.sum(0).scatter(1, first[:, None], math.inf)
        ranking = nearness.scatter(1, labels[:, None], -math.inf).argsort(1, descending=True)
        (gradients,) = torch.autograd.grad(MISCLASSIFICATION.margin(logits, labels).sum(), tracked)
        return ranking, gradients, len(hurdles)

    def _towards_examples(self, region: Box | Ball, targets: Tensor, always: bool) -> Box | Ball:
        """As near as it gets to a real image of each target, where that fools the model already.

        Under a wide budget, that start has the texture and the opinions of a clean image.
        """
        model = self.defence.extractor.model
        with torch.no_grad():
            fits = self._classes_of_others == targets[:, None]
            chosen = (fits + torch.rand(fits.shape).to(targets.device)).argmax(1)
            points = nearest_in(region, self.others[chosen])
            is_taken = (model(points).argmax(1) == targets) | always
        points = points.where(per_image(is_taken, points), region.points(None))
        return replace(region, current=points)

    @cached_property
    def _classes_of_others(self) -> Tensor:
        model = self.defence.extractor.model
        size = batch_size(model, tuple(self.others.shape[1:]))
        return predict_logits(model, self.others, size).argmax(1).to(self.others.device)

    def _look(self, tracked: Tensor, targets: Tensor | None) -> tuple[Tensor, list[Hurdle]]:
        inputs = SmoothInputs(self.defence.extractor, tracked, self.rng)
        logits, fitted = inputs.logits, self.defence.fitted
        if targets is not None:
            inputs.pretend(targets)
        return logits, fitted.detector.hurdles(inputs, fitted.prepared, fitted.state)

    def _descend(self, attempt: _Attempt, best: Best, is_bold: bool) -> None:
        first_step = max(_FIRST_STEP, _LEAST_WAY / self.settings.steps) * _BOLDNESS**is_bold
        for step in range(self.settings.steps + 1):
            remaining = (1 + math.cos(math.pi * step / self.settings.steps)) / 2
            points = attempt.region.points(self.budget.threat.levels).detach()
            logits, hurdles, gradients = self._gradients(points, attempt.targets, remaining**2)
            self._judge(attempt, logits, hurdles, best)

            scores = torch.stack([hurdle.scores for hurdle in hurdles], 1)
            is_fooled = TARGETING.margin(logits, attempt.targets)[:, None] < -CLEARANCE
            is_above = scores > (self._usual[0] if self.transfers else self._threshold)
            is_high = is_above | ((scores == scores.amax(1, keepdim=True)) & (not self.transfers))
            # While the model holds out, a stand-in for a score counts for less and less.
            is_high &= is_fooled | (is_above & hurdles[0].is_the_score)
            weights = attempt.weights * torch.where(
                torch.cat([~is_fooled, is_high], 1), _GROWTH, _DECAY
            )
            weights = (weights / weights.amax(1, keepdim=True)).clamp_min(_LEAST_WEIGHT)
            velocity = _MOMENTUM * attempt.velocity
            for weight, gradient in zip(weights.T, gradients, strict=True):
                velocity += per_image(weight, points) * _unit(movable(-gradient, points))
            size = (_LAST_STEP + (first_step - _LAST_STEP) * remaining) * self.budget.stride
            region = attempt.region.moved(velocity, points.new_full((len(points),), size))
            attempt = replace(attempt, region=region, velocity=velocity, weights=weights)
            if not len(left := best.is_open[attempt.rows].nonzero()[:, 0]):
                return
            attempt = attempt[left]

    def _gradients(
        self, points: Tensor, targets: Tensor, eagerness: float
    ) -> tuple[Tensor, list[Hurdle], Tensor]:
        """The logits, the hurdles, and a gradient for the model's goal and for each hurdle."""
        gradients = []
        for _ in range(self.settings.draws):
            logits, hurdles = self._look(tracked := points.clone().requires_grad_(), targets)
            losses = [-log_odds(logits, targets)]
            for hurdle in hurdles:
                losses.append(hurdle.scores)
                if hurdle.witness_logits is not None:
                    doubts = functional.softplus(-log_odds(hurdle.witness_logits, targets))
                    losses[-1] = hurdle.scores + _PERSUASION * eagerness * doubts
            found = (torch.autograd.grad(loss.sum(), tracked, retain_graph=True) for loss in losses)
            gradients.append(torch.stack([gradient for (gradient,) in found]).nan_to_num(0, 0, 0))
        hurdles = [Hurdle(h.scores.detach(), None, h.is_the_score) for h in hurdles]
        return logits.detach(), hurdles, torch.stack(gradients).sum(0)

    def _judge(self, attempt: _Attempt, logits: Tensor, hurdles: list[Hurdle], best: Best) -> None:
        """By the real detector. A copy to transfer should also be usual by every score."""
        scores = torch.stack([hurdle.scores for hurdle in hurdles], 1)
        is_worth, is_known = logits.argmax(1) != attempt.labels, hurdles[0].is_the_score
        if is_known and not self.transfers:
            is_worth &= scores.amax(1) < self._threshold + _NEAR
        if not len(at := is_worth.nonzero()[:, 0].cpu()):
            return
        copies = attempt.region[at].final_points(self.budget.threat.levels)
        labels = attempt.labels[at]
        if is_known and self.transfers:
            is_wrong = self.defence.extractor.model(copies).argmax(1) != labels
            costs = scores[at].amax(1).where(is_wrong, math.inf).cpu()
        else:
            costs = self.defence.scores_if_wrong(copies, labels)
        if self.transfers:
            excess = ((scores[at] - self._usual[0]) / self._usual[1]).relu().asinh().sum(1).cpu()
            costs = (excess + _FLAGGED * (costs > self._threshold)).where(costs.isfinite(), costs)
        best.offer(attempt.rows[at], copies, costs)

    @property
    def _threshold(self) -> float:
        return self.defence.fitted.threshold


def _unit(gradients: Tensor) -> Tensor:
    # Scaled first, since the squares of a saturated detector's gradients underflow.
    gradients = gradients / per_image(
        gradients.flatten(1).abs().amax(1).clamp_min(1e-35), gradients
    )
    return gradients / per_image(gradients.flatten(1).norm(dim=1).clamp_min(1), gradients)
