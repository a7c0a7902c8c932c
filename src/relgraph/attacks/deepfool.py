"""DeepFool, batched."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from relgraph.attacks.base import Attack
from relgraph.settings import Count, NonNegative

if TYPE_CHECKING:
    from torch import Tensor, nn


class DeepFool(Attack):
    """Steps to the nearest linearised decision boundary (Moosavi-Dezfooli et al. 2016)."""

    norm: ClassVar[Literal["l2"]] = "l2"
    steps: Count = 50
    overshoot: NonNegative = 0.02
    candidates: Count = 3
    """How many of the likeliest wrong classes each step considers."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        import torch

        from relgraph.attacks.margins import CLEARANCE, margin

        result, left = images.clone(), torch.arange(len(images), device=images.device)
        for _ in range(self.steps):
            with torch.no_grad():
                left = left[margin(model(result[left]), labels[left]) > -CLEARANCE]
            if not len(left):
                break
            step = step_to_boundary(model, result[left], labels[left], self.candidates)[0]
            result[left] = (result[left] + (1 + self.overshoot) * step).clamp(0, 1)
        return result


def step_to_boundary(
    model: nn.Module, images: Tensor, labels: Tensor, candidates: int
) -> tuple[Tensor, Tensor]:
    """The shortest step just past a linearised boundary, and the gradient's norm along it."""
    import torch

    from relgraph.attacks.margins import CLEARANCE, movable, per_image

    tracked = images.detach().requires_grad_()
    logits = model(tracked)
    deficits = (logits - logits.gather(1, labels[:, None])).scatter(1, labels[:, None], -torch.inf)
    rivals = deficits.topk(min(candidates, logits.shape[1] - 1), dim=1).values
    step, shortest = torch.zeros_like(images), torch.full_like(rivals[:, 0].detach(), torch.inf)
    slope = torch.ones_like(shortest)
    for deficit in rivals.unbind(1):
        (gradient,) = torch.autograd.grad(deficit.sum(), tracked, retain_graph=True)
        gradient = movable(gradient, images)
        norm = gradient.flatten(1).norm(dim=1).clamp_min(1e-12)
        distance = (2 * CLEARANCE - deficit.detach()) / norm
        nearer = distance < shortest
        step = torch.where(
            per_image(nearer, step), per_image(distance / norm, step) * gradient, step
        )
        shortest, slope = torch.minimum(distance, shortest), torch.where(nearer, norm, slope)
    return step, slope
