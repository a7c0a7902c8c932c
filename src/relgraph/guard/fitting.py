"""The sets that a guard is fitted on, made in memory as the pipeline's stages make them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from relgraph import plugins
from relgraph.attacks.base import Attack
from relgraph.attacks.checked import batch_seed, images_and_labels, run_attack
from relgraph.attacks.threat import Threat
from relgraph.config import AttackEntry
from relgraph.data.split import CALIBRATION_SHARE, Part, shuffle_splits, split_held_out
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.sets import CLEAN, Evidence, InputSet, Role
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.statistics.conformal import images_needed
from relgraph.errors import InputError
from relgraph.graphs.extractor import why_no_graphs
from relgraph.graphs.store import degree_columns
from relgraph.guard.summary import HeldBack
from relgraph.runtime import batch_size, predict_logits
from relgraph.settings import Json
from relgraph.storage.tables import Chain, MemoryTable, SideBySide, Table, image_shape
from relgraph.views.filters import reduce_depth

FEWEST_IMAGES = 200
# Edge lists and attacked images would take many times the memory of the statistics.
_NOT_KEPT = {"target", "relevance", "out_degree", "image", "node_activations"}


def default_attacks(eps: float, n_values: int) -> list[Json]:
    """At 8/255 on 3×32×32 these are the benchmark's, with PGD-L2 at about 0.5."""
    return [
        {"method": "fgsm", "eps": eps},
        {"method": "pgd", "eps": eps},
        {"name": "pgd-small", "method": "pgd", "eps": eps / 4},
        {"method": "pgd-l2", "eps": round(0.29 * eps * math.sqrt(n_values), 3)},
        {"method": "deepfool"},
        {"method": "cw"},
    ]


def split_sample(
    images: Tensor, labels: np.ndarray, source_ids: np.ndarray, fpr: float, seed: int
) -> Table:
    """In the order and the parts that the pipeline gives a dataset without a training split."""
    needed = max(FEWEST_IMAGES, math.ceil(images_needed(fpr) / CALIBRATION_SHARE))
    if len(labels) < needed:
        raise InputError(
            f"a false alarm rate of {fpr:g} needs at least {needed} images, not {len(labels)}. "
            "Identical images count once"
        )
    rng = np.random.default_rng(seed)
    _, order = shuffle_splits(labels, np.zeros(len(labels), bool), rng)
    parts = MemoryTable({"part": split_held_out(labels[order], None, True, rng)})
    given = MemoryTable({"image": images.numpy(), "label": labels, "source_id": source_ids})
    return SideBySide(parts, given.select(order))


def make_sets(
    extractor: EvidenceExtractor,
    sample: Table,
    attacks: Sequence[AttackEntry],
    fits_on_attacks: bool,
    seed: int,
    progress: bool,
) -> list[InputSet]:
    """The clean set, and then each attack's."""
    held_out, plans = sample.select(sample.read("part") >= Part.FIT), {}
    used = (Part.FIT, Part.TEST) if fits_on_attacks else (Part.TEST,)
    for entry in attacks:
        attack: Attack = plugins.create(entry.reference, entry.options)
        sources = held_out.select(slice(entry.max_images))
        # A random start depends on the batch, so such an attack gets the pipeline's batches.
        may_skip = attack.is_deterministic or not fits_on_attacks
        plans[entry.name] = sources.where("part", *used) if may_skip else sources, attack
    total = len(held_out) + sum(len(sources) for sources, _ in plans.values())
    size = batch_size(extractor.model, image_shape(sample))
    with tqdm(total=total, desc="Fitting the guard", unit="image", disable=not progress) as bar:

        def extract(sources: Table, attack: Attack | None = None) -> Evidence:
            parts = [_statistics(extractor, sources.select(slice(0)))]
            for index, batch in enumerate(sources.batches(size)):
                made = _copies(attack, extractor.model, batch, seed, index) if attack else batch
                parts.append(_statistics(extractor, made.where("part", *used) if attack else made))
                bar.update(len(batch))
            return replace(parts[0], table=Chain([part.table for part in parts]))

        sets = [InputSet(CLEAN, Role.CLEAN, extract(held_out))]
        return sets + [InputSet(name, Role.ATTACKED, extract(*plans[name])) for name in plans]


def score_held_back(
    detector: FittedDetector, sets: Sequence[InputSet], attacks: Sequence[AttackEntry]
) -> HeldBack:
    clean, *attacked = (inputs.evidence.part(Part.TEST) for inputs in sets)
    held_back = HeldBack(detector.score(clean), clean.table.read("label"), {}, {})
    for entry, copies in zip(attacks, attacked, strict=True):
        scores, rounded = detector.score(copies), _is_rounded(copies.table)
        for name, rows in ((entry.name, ~rounded), (f"{entry.name}, 8 bits", rounded)):
            held_back.attacked[name], held_back.threats[name] = scores[rows], entry.description()
    return held_back


def normal_graphs(extractor: EvidenceExtractor, sample: Table, clean: Evidence) -> Evidence:
    """The fit part's degrees. `relgraph explain` draws a graph even if the detector uses none."""
    shape = image_shape(sample)
    if "graphs" in extractor.needs or why_no_graphs(extractor.model, extractor.graph, shape):
        return clean.part(Part.FIT)
    batches = sample.where("part", Part.FIT).batches(extractor.graphs.batch_size(shape))
    tables = []
    for graphs in (extractor.graphs(batch.read("image")) for batch in batches):
        tables.append(MemoryTable(degree_columns(graphs)))
    return Evidence(Chain(tables), graphs.layout)


def _copies(attack: Attack, model: nn.Module, batch: Table, seed: int, index: int) -> Table:
    """The successful ones."""
    images, labels = images_and_labels(batch)
    inside = images.clamp(0, 1)  # a transform's resizing may overshoot, in copies as well
    outcome = run_attack(attack, model, inside, labels, batch_seed(seed, index))
    copies, rounded = outcome.images, _is_rounded(batch)
    copies[rounded] = reduce_depth(copies[rounded], 8)
    copies += images - inside
    is_met = Threat.of(attack).criterion.is_met(predict_logits(model, copies, len(copies)), labels)
    made = SideBySide(MemoryTable({"image": copies.numpy()}), batch)
    return made.select((outcome.source_correct & is_met).numpy())


def _is_rounded(copies: Table) -> np.ndarray:
    """Every other held-back copy is rounded to 8 bits, as a saved file is, for the summary."""
    return np.asarray(
        np.logical_and(copies.read("part") == Part.TEST, copies.read("source_id") % 2)
    )


def _statistics(extractor: EvidenceExtractor, batch: Table) -> Evidence:
    evidence = extractor(torch.from_numpy(batch.read("image")))
    both = SideBySide(evidence.table, batch)
    columns = {name: both.read(name) for name in both.columns if name not in _NOT_KEPT}
    return replace(evidence, table=MemoryTable(columns))
