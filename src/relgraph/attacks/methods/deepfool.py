"""DeepFool, batched."""

import torch
from torch import Tensor, nn

from relgraph.attacks.built_in import DeepFoolSettings
from relgraph.attacks.geometry import CLEARANCE, lengths, movable, per_image
from relgraph.attacks.methods.base import BuiltInAttack
from relgraph.attacks.threat import Threat

_BISECTIONS = 6


class DeepFool(DeepFoolSettings, BuiltInAttack):
    """Steps to the nearest linearised decision boundary (Moosavi-Dezfooli et al. 2016).

    Where activations saturate, a step lands far past it, so the result is then drawn back.
    """

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        @torch.no_grad()
        def fools(points: Tensor, aims: Tensor) -> Tensor:
            return threat.criterion.margin(model(points), aims) < -CLEARANCE

        result, left = images.clone(), torch.arange(len(images), device=images.device)
        for index in range(self.steps):
            step = self._step_to_boundary(model, result[left], classes[left], threat)
            step /= max(1, min(self.stages, self.steps) - index)
            result[left] = (result[left] + (1 + self.overshoot) * step).clamp(0, 1)
            if not len(left := left[~fools(result[left], classes[left])]):
                break
        share = torch.ones(len(images), device=images.device)
        for halving in range(1, _BISECTIONS + 1):
            smaller = share - 0.5**halving
            works = fools(torch.lerp(images, result, per_image(smaller, images)), classes)
            share = torch.where(works, smaller, share)
        return torch.lerp(images, result, per_image(share, images)).clamp(0, 1)

    def _step_to_boundary(
        self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat
    ) -> Tensor:
        tracked = images.detach().requires_grad_()
        logits, label = model(tracked), classes[:, None]
        if threat.is_targeted:
            rivals = -threat.criterion.margin(logits, classes)[:, None]
        else:
            deficits = (logits - logits.gather(1, label)).scatter(1, label, -torch.inf)
            rivals = deficits.topk(min(self.candidates, logits.shape[1] - 1), dim=1).values
        step, shortest = torch.zeros_like(images), images.new_full(classes.shape, torch.inf)
        for deficit in rivals.unbind(1):
            (gradient,) = torch.autograd.grad(deficit.sum(), tracked, retain_graph=True)
            gradient = movable(gradient, images)
            slope = lengths(gradient)
            distance = (2 * CLEARANCE - deficit.detach()) / slope
            nearer = per_image(distance < shortest, step)
            step = torch.where(nearer, per_image(distance / slope, step) * gradient, step)
            shortest = torch.minimum(distance, shortest)
        return step
