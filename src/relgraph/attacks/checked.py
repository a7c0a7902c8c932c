"""The one wrapper around every attack: it checks range, ε and success."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from relgraph.attacks.base import Attack
from relgraph.attacks.gradient_checks import refuse_masked_gradients
from relgraph.errors import InputError
from relgraph.runtime import device_of, exact_float32, for_evaluation, predict_logits, seeded

_ROUNDING = 1e-5


@dataclass(frozen=True)
class Outcome:
    """One row per source image, on the CPU."""

    images: Tensor
    predictions: Tensor
    source_correct: Tensor
    success: Tensor
    """The source is classified correctly, and its copy is not."""
    l2: Tensor
    linf: Tensor


def check_unit_range(images: Tensor, what: str) -> None:
    low, high = (float(extreme) for extreme in images.aminmax())
    if low != low or high != high:
        raise InputError(f"{what} hold NaN")
    if low < 0 or high > 1:
        raise InputError(
            f"{what} run from {low:g} to {high:g}, outside [0, 1]. Normalisation belongs inside "
            "the model, so that ε always means the same"
        )


@torch.inference_mode(False)
def run_attack(
    attack: Attack, model: nn.Module, images: Tensor, labels: Tensor, seed: tuple[int, ...] = (0,)
) -> Outcome:
    """Attack one batch. The same seed gives the same copies, and torch's own state is kept."""
    check_unit_range(images, "the images to attack")
    model, device = for_evaluation(model), device_of(model)
    sources = images.detach().float().cpu().contiguous()
    labels = labels.cpu().long()
    correct = predict_logits(model, sources, len(sources)).argmax(1) == labels
    copies = sources.clone()
    if correct.any():
        chosen = sources[correct].to(device), labels[correct].to(device)
        with seeded(*seed), torch.enable_grad(), exact_float32():
            refuse_masked_gradients(model, *chosen, attack.follows_gradients)
            made = attack.perturb(model, *chosen)
        if not isinstance(made, Tensor) or made.shape != sources[correct].shape:
            raise InputError(f"{type(attack).__name__} must return a tensor shaped like its images")
        copies[correct] = made.detach().float().cpu()
    outcome = judge(model, sources, copies, labels, f"the images from {type(attack).__name__}")
    check_bound(outcome, getattr(attack, "eps", None), attack.norm, type(attack).__name__)
    return outcome


def judge(model: nn.Module, sources: Tensor, copies: Tensor, labels: Tensor, what: str) -> Outcome:
    """Judge copies as they will be stored: float32 in [0, 1]."""
    check_unit_range(copies, what)
    correct = predict_logits(model, sources, len(sources)).argmax(1) == labels
    predictions = predict_logits(model, copies, len(copies)).argmax(1)
    change = (copies - sources).flatten(1)
    success = correct & (predictions != labels)
    return Outcome(copies, predictions, correct, success, change.norm(dim=1), change.abs().amax(1))


def check_bound(outcome: Outcome, eps: float | None, norm: str, what: str) -> None:
    largest = float(getattr(outcome, norm).max())
    if eps is not None and largest > eps * (1 + _ROUNDING) + _ROUNDING:
        raise InputError(
            f"{what} changes an image by {largest:g} in {norm}, above its ε of {eps:g}"
        )
