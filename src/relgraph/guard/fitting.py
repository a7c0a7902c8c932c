"""The sets that a guard is fitted on, made in memory as the pipeline's stages make them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from relgraph import plugins
from relgraph.attacks.base import Attack
from relgraph.attacks.built_in import check_feasible, threat_of
from relgraph.attacks.checked import batch_seed, images_and_labels, prepare_attack, run_attack
from relgraph.attacks.methods.base import Means
from relgraph.data.split import CALIBRATION_SHARE, Part, shuffle_splits, split_held_out
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.sets import CLEAN, Evidence, InputSet, Role
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.statistics.conformal import images_needed
from relgraph.entries import AttackEntry
from relgraph.errors import InputError
from relgraph.graphs.extractor import why_no_graphs
from relgraph.graphs.store import degree_columns
from relgraph.guard.summary import HeldBack
from relgraph.runtime import batch_size, predict_logits
from relgraph.settings import Json
from relgraph.storage.tables import Chain, MemoryTable, SideBySide, Table, image_shape

FEWEST_IMAGES = 200
# Edge lists and attacked images would take many times the memory of the statistics.
_NOT_KEPT = {"target", "relevance", "out_degree", "image", "node_activations"}


def default_attacks(eps: float, n_values: int, levels: int | None) -> list[Json]:
    """At 8/255 on 3×32×32 these are the benchmark's, with PGD-L2 at about 0.5."""
    attacks: list[Json] = [
        {"method": "fgsm", "eps": eps},
        {"method": "pgd", "eps": eps},
        {"name": "pgd-small", "method": "pgd", "eps": eps / 4},
        {"method": "pgd-l2", "eps": round(0.29 * eps * math.sqrt(n_values), 3)},
        {"method": "deepfool"},
        {"method": "cw"},
    ]
    # A budget below one step of the grid is of use only to an attacker who can send floats.
    return [a | {"quantize": bool(levels and a.get("eps", 1) * levels > 1 - 1e-6)} for a in attacks]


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
    levels: int | None,
    seed: int,
    progress: bool,
) -> list[InputSet]:
    """The clean set, and then each attack's."""
    held_out, plans = sample.select(sample.read("part") >= Part.FIT), {}
    used = (Part.FIT, Part.TEST) if fits_on_attacks else (Part.TEST,)
    means = Means(sample.where("part", Part.REFERENCE))
    for entry in attacks:
        created = plugins.create(entry.reference, entry.options)
        attack = prepare_attack(created, extractor.model, means, seed)
        grid = None if entry.quantize is False else levels
        check_feasible(attack, cast(tuple[int, int], image_shape(sample)[1:]), grid)
        sources = held_out.select(slice(entry.max_images))
        # A random start depends on the batch, so such an attack gets the pipeline's batches.
        repeats = attack.is_deterministic and not threat_of(attack).is_targeted
        sources = sources.where("part", *used) if repeats or not fits_on_attacks else sources
        plans[entry.name] = sources, partial(_copies, attack, extractor.model, grid, seed)
    total = len(held_out) + sum(len(sources) for sources, _ in plans.values())
    size = batch_size(extractor.model, image_shape(sample))
    with tqdm(total=total, desc="Fitting the guard", unit="image", disable=not progress) as bar:

        def extract(
            sources: Table, attack: Callable[[Table, int], Table] | None = None
        ) -> Evidence:
            parts = [_statistics(extractor, sources.select(slice(0)))]
            for index, batch in enumerate(sources.batches(size)):
                made = attack(batch, index).where("part", *used) if attack else batch
                parts.append(_statistics(extractor, made))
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
        held_back.attacked[entry.name] = detector.score(copies)
        held_back.threats[entry.name] = entry.description()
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


def _copies(
    attack: Attack, model: nn.Module, levels: int | None, seed: int, batch: Table, index: int
) -> Table:
    """The successful ones."""
    images, labels = images_and_labels(batch)
    inside = images.clamp(0, 1)  # a transform's resizing may overshoot, in copies as well
    outcome = run_attack(attack, model, inside, labels, batch_seed(seed, index), levels)
    copies, success = outcome.images + (images - inside), outcome.success
    if not torch.equal(images, inside):
        success &= predict_logits(model, copies, len(copies)).argmax(1) != labels
    return SideBySide(MemoryTable({"image": copies.numpy()}), batch).select(success.numpy())


def _statistics(extractor: EvidenceExtractor, batch: Table) -> Evidence:
    evidence = extractor(torch.from_numpy(batch.read("image")))
    both = SideBySide(evidence.table, batch)
    columns = {name: both.read(name) for name in both.columns if name not in _NOT_KEPT}
    return replace(evidence, table=MemoryTable(columns))
