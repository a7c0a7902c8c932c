"""The sets that a guard is fitted on, made in memory as the pipeline's stages make them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import nn

from relgraph import plugins
from relgraph.attacks.base import Attack
from relgraph.attacks.built_in import check_feasible, most_runs, threat_of
from relgraph.attacks.checked import batch_seed, images_and_labels, prepare_attack, run_attack
from relgraph.attacks.drawn.families import FOR_FITTING, FOR_TESTING
from relgraph.attacks.drawn.inputs import draw_inputs, drawing_size
from relgraph.attacks.methods.base import Means
from relgraph.data.split import Part
from relgraph.detectors.base import Detector
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.reference import reference_activations
from relgraph.detectors.evidence.sets import (
    CHANGED,
    CLEAN,
    DRAWN_FAMILIES,
    Evidence,
    InputSet,
    Role,
    drawn_sets,
)
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.fitting import fit_detector
from relgraph.entries import AttackEntry
from relgraph.errors import InputError, UndefinedDetectorError
from relgraph.graphs.extractor import why_no_graphs
from relgraph.graphs.layout import Layout
from relgraph.graphs.store import degree_columns
from relgraph.guard.state import IMAGES_FOR_PROFILE
from relgraph.guard.steps import Step, steps_over
from relgraph.guard.summary import HeldBack
from relgraph.runtime import batch_size, predict_logits
from relgraph.storage.tables import Chain, MemoryTable, SideBySide, Table, image_shape
from relgraph.storage.tensors import Arrays

# No name of an attack has a slash.
_REFERENCE, _DRAWN, _NORMAL = "/reference", "/drawn", "/normal"
# For the estimate of time: in forward passes, and in inputs that are kept of those drawn.
_PASSES_PER_THREAT, _PASSES_PER_GRAPH, _SHARE_KEPT = 20, 10, 0.75
_MOST_TIMED = 32
_OF_ACTIVATIONS = "layer_", "view_activation_change"


@dataclass(frozen=True)
class Fitting:
    detector: Detector
    extractor: EvidenceExtractor
    sample: Table
    attacks: Sequence[AttackEntry]
    eps: float | None
    """Around which threats are drawn. None where `attacks` take their place."""
    levels: int | None
    seed: int

    def steps(self) -> Iterator[Step]:
        held_out, size = (
            self._part(Part.FIT, Part.CALIBRATION, Part.TEST),
            drawing_size(self._shape),
        )
        forward, evidence = self._seconds
        yield from steps_over(
            held_out, size, CLEAN, evidence, lambda batch, _: self._measure(batch)
        )
        if "reference" in self.detector.needs:
            yield from steps_over(
                self._part(Part.REFERENCE), size, _REFERENCE, forward, self._record
            )
        if self._layout is not None and "graphs" not in self.detector.needs:
            rows = self._part(Part.FIT).select(slice(IMAGES_FOR_PROFILE))
            yield from steps_over(rows, size, _NORMAL, _PASSES_PER_GRAPH * forward, self._degrees)
        yield from self._drawing(Part.TEST, FOR_TESTING)
        if self.detector.learns_from_attacks:
            yield from self._drawing(Part.FIT, FOR_FITTING)
        for entry in self.attacks:
            yield from self._attacking(entry, held_out.select(slice(entry.max_images)))

    def learn(self, outputs: Mapping[str, Table]) -> tuple[FittedDetector, HeldBack]:
        sets = self._sets(outputs)
        try:
            fitted = fit_detector(self.detector, sets, outputs.get(_REFERENCE), self.seed)
        except UndefinedDetectorError as error:
            raise InputError(
                "no attack fooled the model: give a larger `eps`, or other `attacks`"
            ) from error
        return fitted, self._held_back(fitted, sets)

    def _sets(self, outputs: Mapping[str, Table]) -> list[InputSet]:
        """The clean one comes first."""
        clean = Evidence(outputs[CLEAN], self._layout, self.extractor.model)
        drawn = drawn_sets(replace(clean, table=outputs[_DRAWN]))
        named = [
            InputSet(entry.name, Role.ATTACKED, replace(clean, table=outputs[entry.name]))
            for entry in self.attacks
        ]
        return [InputSet(CLEAN, Role.CLEAN, clean), *(drawn if self.eps else drawn[:1]), *named]

    def normal_graphs(self, outputs: Mapping[str, Table]) -> Evidence:
        """Clean degrees. `relgraph explain` draws a graph even if the detector uses none."""
        return Evidence(outputs.get(_NORMAL, outputs[CLEAN].where("part", Part.FIT)), self._layout)

    def _held_back(self, fitted: FittedDetector, sets: Sequence[InputSet]) -> HeldBack:
        scores = {each.name: fitted.score(each.evidence.part(Part.TEST)) for each in sets}
        labels = sets[0].evidence.part(Part.TEST).table.read("label")
        threats = {entry.name: entry.description() for entry in self.attacks}
        for name, family in DRAWN_FAMILIES.items() if self.eps else ():
            threats[family] = {"method": "drawn", "family": family, "eps": self.eps}
            scores[family] = scores[name]
        attacked = {name: scores[name] for name in threats}
        return HeldBack(scores[CLEAN], labels, attacked, threats, scores[CHANGED])

    def _drawing(self, part: Part, counts: tuple[int, int]) -> Iterator[Step]:
        def work(batch: Table, index: int) -> Arrays:
            seed = batch_seed(self.seed, index, int(part != Part.FIT))
            model = self.extractor.model
            return self._measure(draw_inputs(model, batch, counts, self.eps, self.levels, seed))

        forward, evidence = self._seconds
        each = _SHARE_KEPT * evidence + forward
        threat = each + _PASSES_PER_THREAT * forward if self.eps else 0
        size = drawing_size(self._shape)
        return steps_over(
            self._part(part), size, _DRAWN, counts[0] * each + counts[1] * threat, work, part.name
        )

    def _attacking(self, entry: AttackEntry, sources: Table) -> Iterator[Step]:
        model, learns = self.extractor.model, self.detector.learns_from_attacks
        created, means = (
            plugins.create(entry.reference, entry.options),
            Means(self._part(Part.REFERENCE)),
        )
        attack = prepare_attack(created, model, means, self.seed)
        grid = None if entry.quantize is False else self.levels
        check_feasible(attack, cast(tuple[int, int], self._shape[1:]), grid)
        used = (Part.FIT, Part.TEST) if learns else (Part.TEST,)
        # A random start depends on the batch, so such an attack gets the pipeline's batches.
        repeats = attack.is_deterministic and not threat_of(attack).is_targeted
        sources = sources.where("part", *used) if repeats or not learns else sources

        def work(batch: Table, index: int) -> Arrays:
            if len(batch):
                batch = _copies(attack, model, grid, self.seed, batch, index).where("part", *used)
            return self._measure(batch)

        forward, evidence = self._seconds
        each = attack.passes * most_runs(attack) * forward / 2 + _SHARE_KEPT * evidence
        # Its columns, in case it gets no image.
        yield Step(
            entry.name, f"{entry.name}/none", 0, 0, lambda: work(sources.select(slice(0)), 0)
        )
        yield from steps_over(sources, batch_size(model, self._shape), entry.name, each, work)

    def _measure(self, inputs: Table) -> Arrays:
        parts = []
        for batch in inputs.batches(self.extractor.batch_size(self._shape), not len(inputs)):
            evidence = self.extractor(torch.from_numpy(batch.read("image")))
            parts.append(replace(evidence, table=SideBySide(evidence.table, batch)).statistics())
        # Activations take most of the memory, and are seldom read.
        are_read = {"activations", "distances"} & set(self.detector.kinds)
        names = [name for name in parts[0] if are_read or not name.startswith(_OF_ACTIVATIONS)]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def _record(self, batch: Table, index: int) -> Arrays:
        table = Chain(list(reference_activations(self.extractor.model, batch)))
        return {name: table.read(name) for name in table.columns}

    def _degrees(self, batch: Table, index: int) -> Arrays:
        return cast(Arrays, degree_columns(self.extractor.graphs(batch.read("image"))))

    def _part(self, *parts: Part) -> Table:
        return self.sample.where("part", *parts)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return image_shape(self.sample)

    @cached_property
    def _layout(self) -> Layout | None:
        if why_no_graphs(self.extractor.model, self.extractor.graph, self._shape):
            return None
        return self.extractor.graphs(torch.zeros(0, *self._shape)).layout

    @cached_property
    def _seconds(self) -> tuple[float, float]:
        """For each image: of a forward pass, and of all its evidence."""
        count = min(self.extractor.batch_size(self._shape), _MOST_TIMED)
        batch = self.sample.select(slice(count))
        works: list[Callable[[], object]] = [
            lambda: predict_logits(self.extractor.model, batch.read("image"), count),
            lambda: self._measure(batch),
        ]
        forward, evidence = (min(_timed(work), _timed(work)) / count for work in works)
        return forward, evidence


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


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
