"""Carlini and Wagner's L2 attack, batched, with a search over c for each image."""

import torch
from torch import Tensor, nn

from relgraph.attacks.built_in import CarliniWagnerSettings, threat_of
from relgraph.attacks.geometry import CLEARANCE, lengths, movable, per_image
from relgraph.attacks.methods.base import BuiltInAttack
from relgraph.attacks.methods.deepfool import DeepFool
from relgraph.attacks.threat import Threat

_MOMENTUM = 0.5
_RATE = 0.15


class CarliniWagner(CarliniWagnerSettings, BuiltInAttack):
    """Minimises ‖δ‖² + c·max(margin + κ, 0) over the pixel box (Carlini and Wagner 2017).

    Steps are projected onto the box, so pixels at 0 or 1 move like any other.
    """

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        # A start on the boundary gives c its scale: at the optimum, 2‖δ‖ = c‖∇margin‖.
        best = DeepFool(candidates=3).pursue(model, images, classes, threat)
        shortest = images.new_full(classes.shape, torch.inf)
        boldness, stalls = torch.full_like(shortest, 2.0), torch.zeros_like(classes)
        left = torch.arange(len(images), device=images.device)
        for _ in range(self.searches):
            sources, aims, before = images[left], classes[left], shortest[left]
            excess, gradient = self._excess(model, best[left], aims)
            slope = lengths(movable(-gradient, best[left]))
            balanced = 2 * (lengths(best[left] - sources) + excess.clamp_min(0) / slope) / slope
            best[left], shortest[left], held = self._descend(
                model, sources, aims, best[left], balanced * boldness[left], 0.5 ** stalls[left]
            )
            boldness[left] *= torch.where(held, 0.9, 2.0)
            stalled = shortest[left].isfinite() & (shortest[left] > before * (1 - self.tolerance))
            stalls[left] = (stalls[left] + 1) * stalled
            if not len(left := left[stalls[left] < 2]):
                break
        best[shortest.isinf()] = images[shortest.isinf()]
        return best

    def _descend(
        self,
        model: nn.Module,
        sources: Tensor,
        classes: Tensor,
        start: Tensor,
        c: Tensor,
        pace: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The shortest success (else the last point), its length, and whether c was enough."""
        current, best, velocity = start, start.clone(), torch.zeros_like(start)
        shortest, held = torch.full_like(c, torch.inf), torch.zeros_like(c, dtype=torch.bool)
        for step in range(self.steps):
            excess, gradient = self._excess(model, current, classes)
            length = lengths(current - sources).where(excess < 0, torch.inf)
            improved = (length < shortest) | shortest.isinf()
            best[improved], shortest[improved] = current[improved], length[improved]
            held |= (excess < 0) & (step >= self.steps // 2)
            pull = per_image(c * (excess >= 0), start) * gradient
            velocity = torch.lerp(-2 * (current - sources) - pull, velocity, _MOMENTUM)
            rate = _RATE * pace * (1 - step / self.steps) ** 2
            current = (current + per_image(rate, start) * velocity).clamp(0, 1)
        return best, shortest, held

    def _excess(self, model: nn.Module, points: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """How far the margin is from success, and its gradient."""
        tracked = points.detach().requires_grad_()
        excess = threat_of(self).criterion.margin(model(tracked), classes) + self.kappa + CLEARANCE
        return excess.detach(), torch.autograd.grad(excess.sum(), tracked)[0]
