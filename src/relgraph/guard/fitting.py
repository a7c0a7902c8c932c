"""The sets that a guard is fitted on, made in memory as the pipeline's stages make them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from relgraph.attacks.built_in import most_runs, threat_of
from relgraph.attacks.drawn.families import FOR_FITTING, FOR_TESTING
from relgraph.attacks.drawn.inputs import draw_inputs, drawing_seed, drawing_size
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
from relgraph.detectors.fused.veto import least_scores
from relgraph.detectors.robust.choice import least_odds
from relgraph.entries import AttackEntry
from relgraph.errors import InputError, UndefinedDetectorError
from relgraph.graphs.extractor import why_no_graphs
from relgraph.graphs.layout import Layout
from relgraph.guard.attacking import Attacker, NamedAttack
from relgraph.guard.explanation.paths import IMAGES_FOR_USUAL_PATHS, path_columns, usual_paths
from relgraph.guard.records import HeldBack, Judged
from relgraph.guard.steps import TALLY, Step, steps_over
from relgraph.runtime import batch_size, predict_logits
from relgraph.storage.tables import Chain, SideBySide, Table, image_shape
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
    attacks: Sequence[NamedAttack]
    eps: float | None
    """Around which threats are drawn. None where `attacks` take their place."""
    levels: int | None
    seed: int
    odds: Arrays | None = None
    """The robust witness's, on the fit images that choose its share."""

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
        if self.layout is not None:
            rows = self._part(Part.FIT).select(slice(IMAGES_FOR_USUAL_PATHS))
            yield from steps_over(rows, size, _NORMAL, _PASSES_PER_GRAPH * forward, self._paths)
        yield from self._drawing(Part.TEST, FOR_TESTING)
        if self.detector.learns_from_attacks:
            yield from self._drawing(Part.FIT, FOR_FITTING)
        for named in self.attacks:
            yield from self._attacking(named, held_out.select(slice(named.entry.max_images)))

    def learn(self, outputs: Mapping[str, Table]) -> FittedDetector:
        try:
            return fit_detector(
                self.detector, self._sets(outputs), outputs.get(_REFERENCE), self.seed, self.odds
            )
        except UndefinedDetectorError as error:
            raise InputError(
                "no attack fooled the model: give a larger `eps`, or other `attacks`"
            ) from error

    def _sets(self, outputs: Mapping[str, Table]) -> list[InputSet]:
        """The clean one comes first."""
        clean = Evidence(outputs[CLEAN], self.layout, self.extractor.model)
        drawn = drawn_sets(replace(clean, table=outputs[_DRAWN]))
        named = [
            InputSet(entry.name, Role.ATTACKED, replace(clean, table=outputs[entry.name]))
            for entry in self._entries
        ]
        return [InputSet(CLEAN, Role.CLEAN, clean), *(drawn if self.eps else drawn[:1]), *named]

    def usual_paths(self, outputs: Mapping[str, Table]) -> Arrays:
        """An explanation draws a graph even if the detector reads none."""
        return usual_paths(outputs[_NORMAL]) if _NORMAL in outputs else {}

    def records(
        self, fitted: FittedDetector, outputs: Mapping[str, Table], has_labels: bool
    ) -> tuple[Judged, HeldBack]:
        """The calibration images, and the held-back ones."""
        sets = self._sets(outputs)
        scores = {each.name: fitted.score(each.evidence.part(Part.TEST)) for each in sets}
        threats = {
            entry.name: entry.description() | {"n_tried": _tally(outputs, entry.name)[0]}
            for entry in self._entries
        }
        for at, (name, family) in enumerate(DRAWN_FAMILIES.items() if self.eps else (), 1):
            threats[family] = {"method": "drawn", "family": family, "eps": self.eps}
            threats[family]["n_tried"], scores[family] = _tally(outputs, _DRAWN)[at], scores[name]
        calibration, clean = (
            Judged.from_table(values, outputs[CLEAN].where("part", part), has_labels)
            for values, part in ((fitted.calibration, Part.CALIBRATION), (scores[CLEAN], Part.TEST))
        )
        attacked, classes = {n: scores[n] for n in threats}, np.unique(outputs[CLEAN].read("label"))
        held_back = HeldBack(clean, attacked, threats, scores[CHANGED], classes)
        if (witness := self.extractor.robust_witness) and witness.kind == "certified":
            tested = outputs[CLEAN].where("part", Part.TEST).read("source_id")
            correct = np.isin(
                self.sample.read("source_id"), tested[clean.truth == clean.predictions]
            )
            odds = least_odds(witness, self.sample.select(correct))["odds"]
            held_back = replace(held_back, proven=least_scores(odds, fitted.state))
        return calibration, held_back

    def _drawing(self, part: Part, counts: tuple[int, int]) -> Iterator[Step]:
        def work(batch: Table, index: int) -> Arrays:
            seed = drawing_seed(self.seed, index, int(part != Part.FIT))
            drawn = draw_inputs(self.extractor.model, batch, counts, self.eps, self.levels, seed)
            families = drawn.where("part", Part.TEST).read("family")
            tried = np.bincount(families, minlength=1 + len(DRAWN_FAMILIES))
            return self._measure(drawn.where("is_usable", 1)) | {TALLY: tried}

        forward, evidence = self._seconds
        each = _SHARE_KEPT * evidence + forward
        threat = each + _PASSES_PER_THREAT * forward if self.eps else 0
        size = drawing_size(self._shape)
        return steps_over(
            self._part(part), size, _DRAWN, counts[0] * each + counts[1] * threat, work, part.name
        )

    def _attacking(self, named: NamedAttack, sources: Table) -> Iterator[Step]:
        model, learns = self.extractor.model, self.detector.learns_from_attacks
        attacker = Attacker.of(named, model, self._part(Part.REFERENCE), self.levels, self.seed)
        attack, entry = attacker.attack, named.entry
        used = (Part.FIT, Part.TEST) if learns else (Part.TEST,)
        # A random start depends on the batch, so such an attack gets the pipeline's batches.
        repeats = attack.is_deterministic and not threat_of(attack).is_targeted
        sources = sources.where("part", *used) if repeats or not learns else sources

        def work(batch: Table, index: int) -> Arrays:
            if not len(batch):
                return self._measure(batch) | {TALLY: np.zeros(1, np.int64)}
            copies = attacker.copies(batch, index).where("part", *used)
            tried = copies.where("part", Part.TEST).read("is_tried").sum(keepdims=True)
            return self._measure(copies.where("is_usable", 1)) | {TALLY: tried}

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
        unread = ("is_",) if are_read else ("is_", *_OF_ACTIVATIONS)
        names = [name for name in parts[0] if not name.startswith(unread)]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def _record(self, batch: Table, index: int) -> Arrays:
        table = Chain(list(reference_activations(self.extractor.model, batch)))
        return {name: table.read(name) for name in table.columns}

    def _paths(self, batch: Table, index: int) -> Arrays:
        return path_columns(self.extractor.graphs.extract(batch.read("image")))

    @property
    def _entries(self) -> list[AttackEntry]:
        return [named.entry for named in self.attacks]

    def _part(self, *parts: Part) -> Table:
        return self.sample.where("part", *parts)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return image_shape(self.sample)

    @cached_property
    def layout(self) -> Layout | None:
        if why_no_graphs(self.extractor.model, self.extractor.graph, self._shape):
            return None
        return self.extractor.graphs.extract(torch.zeros(0, *self._shape)).layout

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


def _tally(outputs: Mapping[str, Table], name: str) -> list[int]:
    return list(map(int, outputs[f"{name}/{TALLY}"].read(TALLY).sum(0)))


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
