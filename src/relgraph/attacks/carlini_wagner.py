"""Carlini and Wagner's L2 attack, batched, with a search over c for each image."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar, Literal

from relgraph.attacks.base import Attack
from relgraph.settings import Count, NonNegative

if TYPE_CHECKING:
    from torch import Tensor, nn

_MOMENTUM = 0.7
_FIRST_RATE = 0.15


class CarliniWagner(Attack):
    """Minimises ‖δ‖² + c·max(margin + κ, 0) over the pixel box (Carlini and Wagner 2017).

    Steps are projected onto the box, so pixels at 0 or 1 move like any other.
    """

    norm: ClassVar[Literal["l2"]] = "l2"
    passes: ClassVar[int] = 300
    searches: Count = 5
    """How many values of c are tried."""
    steps: Count = 20
    """Steps for each value of c."""
    kappa: NonNegative = 0.0
    """The margin by which the wrong class must win."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        import torch

        from relgraph.attacks.deepfool import DeepFool
        from relgraph.attacks.margins import CLEARANCE, margin, movable, per_image

        def excess_and_gradient(points: Tensor) -> tuple[Tensor, Tensor]:
            tracked = points.detach().requires_grad_()
            excess = margin(model(tracked), labels) + self.kappa + CLEARANCE
            return excess.detach(), torch.autograd.grad(excess.sum(), tracked)[0]

        def norm(values: Tensor) -> Tensor:
            return values.flatten(1).norm(dim=1).clamp_min(1e-12)

        # Starting at a boundary gives c its scale: at the optimum, 2‖δ‖ = c‖∇margin‖.
        current = DeepFool().perturb(model, images, labels)
        excess, gradient = excess_and_gradient(current)
        slope = norm(movable(-gradient, current))
        scale = norm(current - images) + excess.clamp_min(0) / slope
        c = 4 * scale / slope
        too_small, enough = torch.zeros_like(c), torch.full_like(c, torch.inf)
        best, shortest = images.clone(), torch.full_like(c, torch.inf)
        velocity = torch.zeros_like(images)
        total = self.searches * self.steps
        for search in range(self.searches):
            succeeded = torch.zeros_like(c, dtype=torch.bool)
            for step in range(self.steps):
                length = norm(current - images)
                improved = (excess < 0) & (length < shortest)
                best[improved], shortest[improved] = current[improved], length[improved]
                succeeded |= (excess < 0) & (step >= self.steps // 2)
                pull = per_image(c * (excess >= 0), images) * gradient
                velocity = torch.lerp(-2 * (current - images) - pull, velocity, _MOMENTUM)
                progress = (search * self.steps + step) / total
                rate = _FIRST_RATE * (0.02 + 0.49 * (1 + math.cos(math.pi * progress)))
                # The rate falls only once there is something to refine.
                rates = torch.where(shortest.isfinite(), rate, _FIRST_RATE)
                current = (current + per_image(rates, images) * velocity).clamp(0, 1)
                excess, gradient = excess_and_gradient(current)
            enough = torch.where(succeeded, c, enough)
            too_small = torch.where(succeeded, too_small, c)
            between = torch.where(too_small > 0, (too_small * enough).sqrt(), 0.75 * enough)
            c = torch.where(enough.isfinite() & succeeded, between, 2 * c)
        return best
