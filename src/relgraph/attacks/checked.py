"""The one wrapper around every attack: it checks range, ε and success."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from relgraph.attacks.base import Attack
from relgraph.attacks.gradient_checks import refuse_masked_gradients
from relgraph.attacks.threat import Norm, Threat
from relgraph.errors import InputError
from relgraph.runtime import check_unit_range, device_of, predict_logits, seeded
from relgraph.runtime.borrowing import for_evaluation
from relgraph.runtime.precision import exact_float32
from relgraph.storage.tables import Table


@dataclass(frozen=True)
class Outcome:
    """One row per source image, on the CPU."""

    images: Tensor
    predictions: Tensor
    source_correct: Tensor
    success: Tensor
    """The source is classified correctly, and its copy meets the threat's criterion."""
    sizes: dict[Norm, Tensor]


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
    return judge(Threat.of(attack), model, sources, copies, labels, type(attack).__name__)


def images_and_labels(batch: Table) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(batch.read("image")), torch.from_numpy(batch.read("label"))


def batch_seed(seed: int, index: int, shard: int = 0) -> tuple[int, ...]:
    return seed, shard, index


def judge(
    threat: Threat, model: nn.Module, sources: Tensor, copies: Tensor, labels: Tensor, maker: str
) -> Outcome:
    """Judge copies as they will be stored: float32 in [0, 1]."""
    check_unit_range(copies, f"the images from {maker}")
    threat.check_budget(copies - sources, maker)
    correct = predict_logits(model, sources, len(sources)).argmax(1) == labels
    logits = predict_logits(model, copies, len(copies))
    success = correct & threat.criterion.is_met(logits, labels)
    sizes = {norm: norm.sizes(copies - sources) for norm in Norm}
    return Outcome(copies, logits.argmax(1), correct, success, sizes)
