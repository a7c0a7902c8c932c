"""From clean images to drawn inputs: harmless changes, and threats that succeeded."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.attacks.checked import batch_seed, images_and_labels, run_attack
from relgraph.attacks.drawn.chance import happens
from relgraph.attacks.drawn.changes import draw_changes
from relgraph.attacks.drawn.families import FAMILIES, HARMLESS
from relgraph.attacks.drawn.threats import Victims, attack
from relgraph.attacks.geometry import per_image
from relgraph.attacks.methods.gradient import Pgd
from relgraph.runtime import batch_size, device_of, predict_logits, seeded, undisturbed
from relgraph.runtime.features import batched_features
from relgraph.storage.tables import MemoryTable, SideBySide, Table, image_shape

_CHANGED_FIRST = 0.3
_BUDGETS = (8 / 255, 16 / 255, 32 / 255, 64 / 255)
_IMAGES_FOR_BUDGET, _ENOUGH_SUCCESS = 24, 0.7


def drawing_size(shape: Sequence[int]) -> int:
    """How many images are drawn for at once: a few for each family, whatever the device."""
    return min(64, max(8, 2**22 // math.prod(shape)))


def drawing_seed(seed: int, index: int, shard: int) -> tuple[int, ...]:
    """Of a batch, in the pipeline and in a guard alike."""
    return batch_seed(seed, index + 1, shard)


@torch.inference_mode(False)
def usual_budget(model: nn.Module, examples: Table, given: float | None = None) -> float:
    """Unless one is given: 8/255, doubled until a short PGD fools the model on most images.

    A model that gives attacks no gradient is refused.
    """
    images, labels = images_and_labels(examples.select(slice(_IMAGES_FOR_BUDGET)))
    for eps in [given] if given else _BUDGETS:
        outcome = run_attack(
            Pgd(eps=eps, steps=1 if given else 5), model, images.clamp(0, 1), labels
        )
        if outcome.success.sum() >= _ENOUGH_SUCCESS * outcome.source_correct.sum():
            break
    return eps


@undisturbed()
def draw_inputs(
    model: nn.Module,
    sources: Table,
    counts: tuple[int, int],
    eps: float | None,
    levels: int | None,
    seed: Sequence[int],
) -> Table:
    """Changes of each image, and threats around `eps` unless that is None: `counts` of each.

    The column `is_usable` rules out a change that costs the right prediction, and a failed threat.
    """
    if not len(sources):
        none = {"family": np.empty(0, np.int64), "is_usable": np.empty(0, bool)}
        return SideBySide(MemoryTable(none), sources)
    n_threats = counts[1] * len(sources)
    sources = sources.select(np.tile(np.arange(len(sources)), counts[0]))
    given, labels = images_and_labels(sources)
    images, size = given.clamp(0, 1), batch_size(model, image_shape(sources))
    with seeded(*seed):
        changed = draw_changes(images, levels)
        made = [(HARMLESS, torch.arange(len(images)), changed)]
        if eps is not None:
            # Otherwise a little noise would buy an attacker a pass.
            starts = changed.where(per_image(happens(_CHANGED_FIRST, len(images)), images), images)
            made += _threats(model, starts[:n_threats], labels[:n_threats], eps, levels, size)
    rows = torch.cat([rows for _, rows, _ in made])
    family = torch.cat([torch.full_like(rows, number) for number, rows, _ in made])
    # A transform's resizing may overshoot [0, 1], in copies as well.
    copies = torch.cat([copies for *_, copies in made]) + (given - images)[rows]
    is_right = predict_logits(model, copies, size).argmax(1) == labels[rows]
    columns = {"image": copies, "family": family, "is_usable": is_right == (family == HARMLESS)}
    return SideBySide(
        MemoryTable({name: column.numpy() for name, column in columns.items()}),
        sources.select(rows.numpy()),
    )


def _threats(
    model: nn.Module, images: Tensor, labels: Tensor, eps: float, levels: int | None, size: int
) -> list[tuple[int, Tensor, Tensor]]:
    """Each family's number, its rows and their copies."""
    device, outputs = device_of(model), batched_features(model, images.split(size))
    chances = torch.tensor(list(FAMILIES.values()))
    numbers = 1 + torch.multinomial(chances, len(images), replacement=True)
    is_correct, made = outputs.logits.argmax(1).cpu() == labels, []
    for number, family in enumerate(FAMILIES, 1):
        if len(rows := (is_correct & (numbers == number)).nonzero()[:, 0]):
            victims = Victims(model, images[rows].to(device), labels[rows].to(device), outputs, eps)
            with torch.enable_grad():
                made.append((number, rows, attack(family, victims, levels).cpu()))
    return made
