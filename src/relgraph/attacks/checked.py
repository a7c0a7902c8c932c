"""The one wrapper around every attack: targets, restarts and the grid, and then its checks."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from relgraph.attacks.base import Attack
from relgraph.attacks.built_in import most_runs, threat_of
from relgraph.attacks.gradient_checks import refuse_masked_gradients
from relgraph.attacks.grid import levels_of, onto_grid
from relgraph.attacks.methods.base import BuiltInAttack, Means
from relgraph.attacks.store import STORED_NORMS
from relgraph.attacks.threat import Norm, Threat
from relgraph.errors import InputError
from relgraph.runtime import check_unit_range, device_of, predict_logits, seeded, seeded_with_numpy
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
def prepare_attack(attack: Attack, model: nn.Module, means: Means, seed: int = 0) -> Attack:
    """What it works out once. That depends on no batch, so every shard gets the same."""
    if not isinstance(attack, BuiltInAttack):
        return attack
    with seeded(seed), torch.enable_grad(), exact_float32():
        return attack.prepared(for_evaluation(model), means)


@torch.inference_mode(False)
def run_attack(
    attack: Attack,
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    seed: tuple[int, ...] = (0,),
    levels: int | None = None,
) -> Outcome:
    """Attack one batch. The same seed gives the same copies, and torch's own state is kept.

    The copies are floats, or lie on a pixel grid of this many `levels` if the images do.
    """
    check_unit_range(images, "the images to attack")
    model, device = for_evaluation(model), device_of(model)
    sources = images.detach().float().cpu().contiguous()
    threat = threat_of(attack).on_grid(levels and levels_of(sources, levels))
    classes = labels = labels.cpu().long()
    logits = predict_logits(model, sources, len(sources))
    correct, copies = logits.argmax(1) == labels, sources.clone()
    with seeded_with_numpy(*seed), torch.enable_grad(), exact_float32():
        if threat.is_targeted and isinstance(attack, BuiltInAttack):
            classes = attack.draw_targets(labels, logits.shape[1])
        if len(left := (correct & ~threat.criterion.is_met(logits, classes)).nonzero()[:, 0]):
            seen = attack.source_of_gradients(model) if isinstance(attack, BuiltInAttack) else model
            chosen = sources[left].to(device), labels[left].to(device)
            refuse_masked_gradients(seen, *chosen, attack.follows_gradients)
        for _ in range(most_runs(attack)):
            if len(left):
                chosen = sources[left].to(device), classes[left].to(device)
                copies[left] = _make_copies(attack, model, threat, *chosen).cpu()
                logits[left] = predict_logits(model, copies[left], len(left))
                left = left[~threat.criterion.is_met(logits[left], classes[left])]
    success = correct & threat.criterion.is_met(logits, classes) & (logits.argmax(1) != labels)
    return _outcome(sources, copies, logits, correct, success)


def _make_copies(
    attack: Attack, model: nn.Module, threat: Threat, sources: Tensor, classes: Tensor
) -> Tensor:
    name, declared = type(attack).__name__, threat_of(attack)
    if threat.eps != declared.eps:
        attack = attack.model_copy(update={"eps": threat.eps})
    if isinstance(attack, BuiltInAttack):
        made = attack.pursue(model, sources.clone(), classes, threat)
    else:
        made = attack.perturb(model, sources.clone(), classes)
    if not isinstance(made, Tensor) or made.shape != sources.shape:
        raise InputError(f"{name} must return a tensor shaped like its images")
    copies = made.detach().to(sources)
    _check(declared, sources, copies, name)
    return onto_grid(model, threat, sources, copies, classes)


def images_and_labels(batch: Table) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(batch.read("image")), torch.from_numpy(batch.read("label"))


def batch_seed(seed: int, index: int, shard: int = 0) -> tuple[int, ...]:
    return seed, shard, index


def judge(
    threat: Threat, model: nn.Module, sources: Tensor, copies: Tensor, labels: Tensor, maker: str
) -> Outcome:
    """For untargeted copies that were made in another way, as float32 in [0, 1]."""
    _check(threat, sources, copies, maker)
    correct = predict_logits(model, sources, len(sources)).argmax(1) == labels
    logits = predict_logits(model, copies, len(copies))
    return _outcome(sources, copies, logits, correct, correct & (logits.argmax(1) != labels))


def _check(threat: Threat, sources: Tensor, copies: Tensor, maker: str) -> None:
    check_unit_range(copies, f"the images from {maker}")
    threat.check_budget(copies - sources, maker)


def _outcome(
    sources: Tensor, copies: Tensor, logits: Tensor, correct: Tensor, success: Tensor
) -> Outcome:
    sizes = {norm: norm.sizes(copies - sources) for norm in STORED_NORMS}
    return Outcome(copies, logits.argmax(1), correct, success, sizes)
