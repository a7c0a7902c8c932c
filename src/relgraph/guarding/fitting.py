"""Fitting a guard in memory, with the code that the pipeline's stages run."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from relgraph.attacks.base import Attack
from relgraph.attacks.checked import run_attack
from relgraph.config import AttackEntry
from relgraph.data.split import CALIBRATION_SHARE, Part, split_held_out
from relgraph.detectors.base import Detector, State
from relgraph.detectors.conformal import images_needed
from relgraph.detectors.inputs import Reference
from relgraph.detectors.profiles import class_profile
from relgraph.detectors.running import Prepared
from relgraph.detectors.screen import Analyser, Screen
from relgraph.errors import InputError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.guarding.summary import HeldBack
from relgraph.models.accuracy import refuse_chance_accuracy, refuse_failing_classes
from relgraph.models.repeatability import refuse_unrepeatable
from relgraph.runtime import batch_size, predict_logits
from relgraph.storage.tables import Beside, Chain, MemoryTable, Table
from relgraph.views.filters import reduce_depth
from relgraph.views.settings import View
from relgraph.views.store import KEY_BYTES

FEWEST_IMAGES = 200
_EDGE_LISTS = {"target", "relevance", "out_degree"}
Advance = Callable[[int], Any]


def default_attacks(eps: float, n_values: int) -> list[dict[str, Any]]:
    """At 8/255 on 3×32×32 these are the benchmark's, with PGD-L2 at about 0.5."""
    return [
        {"method": "fgsm", "eps": eps},
        {"method": "pgd", "eps": eps},
        {"name": "pgd-small", "method": "pgd", "eps": eps / 4},
        {"method": "pgd-l2", "eps": round(0.29 * eps * math.sqrt(n_values), 3)},
        {"method": "deepfool"},
        {"method": "cw"},
    ]


def fit_screen(
    extractor: GraphExtractor,
    detector: Detector,
    views: list[View],
    attacks: Sequence[AttackEntry],
    images: Tensor,
    labels: np.ndarray,
    fpr: float,
    seed: int,
    progress: bool,
    check_accuracy: bool,
) -> tuple[Screen, HeldBack, State]:
    """The screen, its scores on held-back images, and each class's normal degrees."""
    parts = _split(labels, fpr, seed)
    _check_model(extractor, images, labels, check_accuracy)
    analyser = Analyser(extractor, views, secrets.token_bytes(KEY_BYTES))
    columns = {
        "image": images.numpy(),
        "label": labels,
        "source_id": np.arange(len(labels)),
        "part": parts,
    }
    sources = MemoryTable(columns)
    attacked = sources.select(np.isin(parts, (Part.FIT, Part.TEST)))
    total = len(sources) + len(attacks) * len(attacked)
    size = batch_size(extractor.model, images.shape[1:])
    with tqdm(total=total, desc="Fitting the guard", unit="image", disable=not progress) as bar:
        clean = _analyse(analyser, detector, sources.batches(size), bar.update)
        sets = [
            _analyse(
                analyser,
                detector,
                _copies(entry.create(), extractor, attacked, size, seed, bar.update),
            )
            for entry in attacks
        ]
        layout = extractor(images[:1]).layout
        reference = Reference.read(_part(clean, Part.REFERENCE))
        prepared = Prepared(detector, detector.prepare(reference, seed), layout, extractor.model)
        examples = prepared.examples([_part(t, Part.FIT) for t in (clean, *sets)])(
            range(1, len(sets) + 1)
        )
        if detector.learns_from_attacks and not examples.adversarial.any():
            raise InputError("no attack fooled the model: give a larger `eps`, or other `attacks`")
        fitted = detector.fit(examples, seed)

    def scores(table: Table) -> np.ndarray:
        batches = prepared.batches(table)
        return np.concatenate([[], *(prepared.score(prepared.measure(b), fitted) for b in batches)])

    test = _part(clean, Part.TEST)
    held_back = HeldBack(scores(test), test.read("label"), {}, {})
    for entry, table in zip(attacks, sets, strict=True):
        tested = _part(table, Part.TEST)
        for name, rounded in ((entry.name, False), (f"{entry.name}, 8 bits", True)):
            held_back.attacked[name] = scores(tested.select(tested.read("rounded") == rounded))
            held_back.threats[name] = entry.threat()
    screen = Screen(analyser, prepared, fitted, scores(_part(clean, Part.CALIBRATION)))
    return (
        screen,
        held_back,
        _normal_degrees(extractor, images[parts == Part.FIT], examples.n_classes),
    )


def _normal_degrees(extractor: GraphExtractor, images: Tensor, n_classes: int) -> State:
    """For `relgraph explain`, which draws a graph even where the detector uses none."""
    batches = map(extractor, images.split(extractor.batch_size(images.shape[1:])))
    degrees, predictions = zip(*((own.degree, own.prediction) for own in batches), strict=True)
    return class_profile(np.concatenate(degrees), np.concatenate(predictions), n_classes)


def _split(labels: np.ndarray, fpr: float, seed: int) -> np.ndarray:
    needed = max(FEWEST_IMAGES, math.ceil(images_needed(fpr) / CALIBRATION_SHARE))
    if len(labels) < needed:
        raise InputError(
            f"a false alarm rate of {fpr:g} needs at least {needed} images, not {len(labels)}. "
            "Identical images count once"
        )
    rng = np.random.default_rng(seed)
    parts = split_held_out(labels, None, True, rng)
    # Stratifying rounds each class, which can leave calibration a few images short.
    short = max(0, images_needed(fpr) - np.sum(parts == Part.CALIBRATION))
    parts[rng.choice(np.flatnonzero(parts == Part.TEST), short, replace=False)] = Part.CALIBRATION
    return parts


def _check_model(
    extractor: GraphExtractor, images: Tensor, labels: np.ndarray, check_accuracy: bool
) -> None:
    size = extractor.batch_size(images.shape[1:])
    refuse_unrepeatable(extractor.model, images, size)
    logits = predict_logits(extractor.model, images, size)
    if labels.max() >= logits.shape[1]:
        raise InputError(
            f"the labels go up to {labels.max()}, and the model has {logits.shape[1]} outputs"
        )
    if check_accuracy:
        refuse_chance_accuracy(labels, logits.argmax(1).numpy(), trained=False)
        refuse_failing_classes(labels, logits.argmax(1).numpy())


def _copies(
    attack: Attack,
    extractor: GraphExtractor,
    sources: Table,
    size: int,
    seed: int,
    advance: Advance,
) -> Iterator[Table]:
    """The successful copies. Every other one is first rounded to 8 bits, as a saved file is."""
    for index, batch in enumerate(sources.batches(size)):
        images, labels = (torch.from_numpy(batch.read(column)) for column in ("image", "label"))
        inside = images.clamp(0, 1)  # a transform's resizing may overshoot, in copies as well
        outcome = run_attack(attack, extractor.model, inside, labels, (seed, index))
        copies = outcome.images
        rounded = batch.read("source_id") % 2 == 1
        copies[rounded] = reduce_depth(copies[rounded], 8)
        copies += images - inside
        is_wrong = predict_logits(extractor.model, copies, size).argmax(1) != labels
        success = (outcome.source_correct & is_wrong).numpy()
        yield Beside(MemoryTable({"image": copies.numpy(), "rounded": rounded}), batch).select(
            success
        )
        advance(len(batch))


def _analyse(
    analyser: Analyser, detector: Detector, batches: Iterator[Table], advance: Advance = int
) -> Table:
    """Keeps statistics only: edge lists and attacked images would take many times the memory."""
    tables = []
    for batch in batches:
        analysed = analyser(torch.from_numpy(batch.read("image")), detector)
        columns = {
            name: analysed.read(name) for name in analysed.columns if name not in _EDGE_LISTS
        }
        columns |= {name: batch.read(name) for name in batch.columns if name != "image"}
        tables.append(MemoryTable(columns))
        advance(len(batch))
    return Chain(tables)


def _part(table: Table, part: Part) -> Table:
    return table.select(table.read("part") == part)
