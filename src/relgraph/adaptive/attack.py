"""Orthogonal PGD (Bryniarski et al. 2022) on a smooth surrogate, judged by the real detector."""

import math

import numpy as np
import torch
from torch import Tensor

from relgraph.adaptive.inputs import SmoothInputs
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.geometry import movable, per_image
from relgraph.attacks.threat import Norm, Threat
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.fitted import FittedDetector

_MOMENTUM = 0.4
_FIRST_STEP, _LAST_STEP = 0.3, 0.02  # of ε
_LARGEST_STEP = 0.1
_IMPATIENCE = 0.7


def evade(
    fitted: FittedDetector,
    extractor: EvidenceExtractor,
    threat: Threat,
    images: Tensor,
    labels: Tensor,
    settings: AdaptiveSettings,
    rng: np.random.Generator,
) -> Tensor:
    """For each image, the misclassified copy within ε that the detector scored lowest.

    An image is left alone once it passes unflagged. One that was never fooled comes back as it is.
    """
    assert threat.norm is Norm.LINF and threat.eps is not None
    model, eps, steps, draws = extractor.model, threat.eps, settings.steps, settings.draws
    current, best = images.clone(), images.clone()
    lowest, velocity = np.full(len(images), np.inf), torch.zeros_like(images)
    left = torch.arange(len(images), device=images.device)
    caution = torch.ones(len(images), device=images.device)
    for step in range(steps + 1):
        tracked = current[left].requires_grad_()
        margins = threat.criterion.margin(model(tracked), labels[left])
        (to_error,) = torch.autograd.grad(-margins.sum(), tracked)
        fooled = margins.detach() < 0
        if fooled.any():
            rows = left[fooled].cpu().numpy()
            predictions, scores = extractor.predict_and_score(fitted, [current[rows]])
            better = (scores < lowest[rows]) & (predictions != labels[rows].cpu().numpy())
            lowest[rows[better]], best[rows[better]] = scores[better], current[rows[better]]
        going_on = torch.as_tensor(fitted.flags(lowest), device=left.device)[left]
        left, to_error, fooled = left[going_on], to_error[going_on], fooled[going_on]
        if step == steps or not len(left):
            break
        gradients = [
            _surrogate_gradient(fitted, extractor, current[left], rng) for _ in range(draws)
        ]
        velocity[left] = _MOMENTUM * velocity[left] - _unit(torch.stack(gradients).sum(0))
        to_error, to_quiet = (movable(g, current[left]) for g in (to_error, velocity[left]))
        # While the model holds out, the detector counts for less and less.
        caution[left] = torch.where(fooled, 1.0, caution[left] * _IMPATIENCE)
        direction = _direction(to_error, to_quiet, fooled, caution[left])
        share = _LAST_STEP + (_FIRST_STEP - _LAST_STEP) * (1 + math.cos(math.pi * step / steps)) / 2
        moved = current[left] + share * min(eps, _LARGEST_STEP / _FIRST_STEP) * direction
        current[left] = moved.clamp(images[left] - eps, images[left] + eps).clamp(0, 1)
    return best


def _surrogate_gradient(
    fitted: FittedDetector, extractor: EvidenceExtractor, images: Tensor, rng: np.random.Generator
) -> Tensor:
    tracked = images.detach().requires_grad_()
    inputs = SmoothInputs(extractor, tracked, rng)
    score = fitted.detector.surrogate(inputs, fitted.prepared, fitted.state)
    return torch.autograd.grad(score.sum(), tracked)[0].nan_to_num(0, 0, 0)


def _direction(to_error: Tensor, to_quiet: Tensor, fooled: Tensor, caution: Tensor) -> Tensor:
    """Follow the goal that is not met, without the part that would undo the other."""
    fooled = per_image(fooled, to_error)
    goal, other = to_quiet.where(fooled, to_error), _unit(to_error.where(fooled, to_quiet))
    conflict = (goal * other).flatten(1).sum(1).clamp_max(0) * caution
    return (goal - per_image(conflict, goal) * other).sign()


def _unit(gradients: Tensor) -> Tensor:
    # Scaled first, since the squares of a saturated detector's gradients underflow.
    gradients = gradients / per_image(
        gradients.flatten(1).abs().amax(1).clamp_min(1e-35), gradients
    )
    return gradients / per_image(gradients.flatten(1).norm(dim=1).clamp_min(1), gradients)
