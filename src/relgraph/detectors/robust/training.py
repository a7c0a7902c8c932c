"""Training a robust witness: with interval bounds, or against attacks."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from relgraph.attacks.checked import images_and_labels
from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.detectors.robust.bounds import lead_bounds
from relgraph.detectors.robust.networks import BACKBONE, network_for
from relgraph.detectors.robust.settings import MOST_IMAGES
from relgraph.detectors.robust.witness import RobustWitness
from relgraph.detectors.witness.choice import are_photos
from relgraph.detectors.witness.networks import SMALL_PHOTO
from relgraph.errors import InputError
from relgraph.models.settings import TrainingSettings
from relgraph.models.training import train
from relgraph.runtime import batch_size, device_of, predict_logits, seeded
from relgraph.settings import Json
from relgraph.storage.tables import MemoryTable, SideBySide, Table, image_shape

_USUAL_SIDE = {True: 64, False: 32}
_LARGE_EPS = 0.3
# Beyond it, a small photo's fine detail is lost to the attacker, and with it what ImageNet taught.
_MOST_EPS_FOR_PUBLISHED = 4.5 / 255
_FEWEST_ROUNDS = 5
_IMAGES_TO_MIRROR, _ALIKE = 200, 0.9
_MIMICRY, _WARP, _SIDE_OF_A_DIGIT = 0.5, 0.4, 28


@dataclass(frozen=True)
class _Course:
    epochs: int
    seen: tuple[int, int]
    """The fewest and the most images, whatever the number of epochs comes to."""
    batch_size: int
    learning_rate: float
    ramp: float
    """The share of training over which the budget rises from 0."""
    excess: float
    """The most that the budget of training exceeds ε by, as a share. It is none at a large ε."""


_WITH_BOUNDS = _Course(90, (60_000, 250_000), 50, 7e-3, 0.7, 0.5)
_AGAINST_ATTACKS = _Course(20, (12_000, 40_000), 50, 7e-3, 0.3, 0.6)
_ON_PHOTOS = _Course(10, (10_000, 100_000), 100, 3e-3, 0.2, 0.0)


def untrained_witness(
    model: nn.Module, shape: Sequence[int], side: int | None, certified: bool, eps: float, seed: int
) -> RobustWitness:
    """For photos it starts from published weights, where those help and can be downloaded."""
    n_classes = predict_logits(model, torch.zeros(2, *shape), 2).shape[1]
    for_photos = are_photos(shape) and not certified
    sides = [min(each, side or _USUAL_SIDE[for_photos]) for each in shape[1:]]
    layout: Json = {"n_classes": n_classes, "sides": sides, "for_photos": for_photos}
    with seeded(seed):
        if for_photos and (eps <= _MOST_EPS_FOR_PUBLISHED or max(shape[1:]) > SMALL_PHOTO):
            published = layout | {"sides": [side, side] if side else sides}
            with contextlib.suppress(InputError):
                network = network_for(shape, published, downloads=True)
                return RobustWitness(network, "adversarial", eps, published, BACKBONE)
        network = network_for(shape, layout := layout | {"is_new": True})
        if certified:
            _start_narrow(network)
    return RobustWitness(network, "certified" if certified else "adversarial", eps, layout)


def train_witness(
    witness: RobustWitness,
    model: nn.Module,
    examples: Table,
    epochs: int | None,
    seed: int,
    checkpoint: Path | None = None,
) -> None:
    """On the guarded model's device, from `examples` in random order."""
    shape, device, eps = image_shape(examples), device_of(model), witness.eps
    certified, is_deep = witness.kind == "certified", witness.layout["for_photos"]
    course = _WITH_BOUNDS if certified else _ON_PHOTOS if is_deep else _AGAINST_ATTACKS
    augment = ["shift"] * are_photos(shape) + ["mirror"] * _mirror_keeps_class(model, examples)
    examples = _in_memory(examples.select(slice(MOST_IMAGES)), model, witness.layout["sides"])
    count = (
        epochs * len(examples)
        if epochs
        else int(np.clip(course.epochs * len(examples), *course.seen))
    )

    warp = _WARP * min(1, min(shape[1:]) / _SIDE_OF_A_DIGIT)

    def objective(network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        if not are_photos(shape):
            off = images.new_zeros(len(images))
            images = RandomChanges(warp=off + warp, flip=off, blur=off, noise=off)(images)
        reach = (
            eps
            * (1 + course.excess * max(0, 1 - eps / _LARGE_EPS))
            * min(1, progress / course.ramp)
        )
        loss = _bounded_loss if certified else _attacked_loss
        return loss(network, images.contiguous(memory_format=torch.channels_last), labels, reach)

    # Each round ends by writing a file, so one spans several epochs where those are short.
    repeats = max(1, min(count // _FEWEST_ROUNDS, MOST_IMAGES) // len(examples))
    rows = examples.select(np.tile(np.arange(len(examples)), repeats))
    # Half of the time it learns the model's mistakes. Being sure of their true classes, it would
    # spend the false alarms on them, and need a higher threshold.
    is_mimicked = np.random.default_rng(seed).random(len(rows)) < _MIMICRY
    labels = np.where(is_mimicked, rows.read("prediction"), rows.read("label"))
    rows = SideBySide(MemoryTable({"label": labels}), rows)
    training = TrainingSettings(
        epochs=max(1, round(count / len(rows))),
        batch_size=course.batch_size,
        learning_rate=course.learning_rate,
        weight_decay=0.1 if is_deep else 0.01,
        augment=cast(Any, augment),
    )
    witness.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    with torch.enable_grad(), contextlib.ExitStack() as stack:
        if checkpoint is None:
            checkpoint = Path(stack.enter_context(TemporaryDirectory()), "checkpoint")
            stack.enter_context(contextlib.redirect_stdout(None))
        train(witness.network, rows, training, seed, checkpoint, objective)
    witness.ready(device)


def _mirror_keeps_class(model: nn.Module, examples: Table) -> bool:
    rows, size = examples.select(slice(_IMAGES_TO_MIRROR)), batch_size(model, image_shape(examples))
    images, labels = images_and_labels(rows)
    plain, mirrored = (
        (predict_logits(model, each, size).argmax(1) == labels).sum()
        for each in (images, images.flip(-1))
    )
    return bool(mirrored >= _ALIKE * plain)


def _in_memory(examples: Table, model: nn.Module, sides: Sequence[int]) -> Table:
    """With the model's predictions, and averaged down, which keeps a change within its ε."""
    shape, images, predictions = image_shape(examples), [], []
    pooled = min(sides[0], shape[1]), min(sides[1], shape[2])
    for batch in examples.batches(size := batch_size(model, shape)):
        pixels = torch.from_numpy(batch.read("image"))
        predictions.append(predict_logits(model, pixels, size).argmax(1))
        images.append(functional.adaptive_avg_pool2d(pixels.clamp(0, 1), pooled))
    columns = {"image": torch.cat(images).numpy(), "prediction": torch.cat(predictions).numpy()}
    return MemoryTable(columns | {"label": examples.read("label")})


def _start_narrow(network: nn.Module) -> None:
    """Weights under which intervals keep their width from layer to layer (Shi et al. 2021)."""
    for layer in list(network.children())[:-1]:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=math.sqrt(2 * math.pi) / layer.weight[0].numel())


def _bounded_loss(network: nn.Module, images: Tensor, labels: Tensor, reach: float) -> Tensor:
    assert isinstance(network, nn.Sequential)
    box = (images - reach).clamp(0, 1), (images + reach).clamp(0, 1)
    return functional.cross_entropy(-lead_bounds(network, *box, labels), labels)


def _attacked_loss(network: nn.Module, images: Tensor, labels: Tensor, reach: float) -> Tensor:
    """One long step from a random start (Wong et al. 2020), at half the cost of several."""
    start = (images + reach * torch.empty_like(images).uniform_(-1, 1)).clamp(0, 1)
    loss = functional.cross_entropy(network(start.requires_grad_()), labels)
    copies = start.detach() + 1.25 * reach * torch.autograd.grad(loss, start)[0].sign()
    copies = copies.clamp(images - reach, images + reach).clamp(0, 1)
    return functional.cross_entropy(network(copies), labels)
