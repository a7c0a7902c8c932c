"""The artifacts that lead to an experiment's fitted detectors, from its attacks on."""

import math
from dataclasses import replace

from relgraph.attacks.base import AttackSettings
from relgraph.attacks.built_in import check_feasible, most_runs
from relgraph.config import Config, Experiment
from relgraph.data.sources.npz import NpzFile, count_copies
from relgraph.data.split import CALIBRATION_SHARE, FIT_SHARE, Part
from relgraph.detectors.evidence.sets import Role
from relgraph.detectors.protocol import fitting_sets
from relgraph.entries import AttackEntry, DetectorEntry
from relgraph.errors import InputError
from relgraph.evaluation.description import Files
from relgraph.pipeline.planning.classifier import ATTACKER, DEFENDER
from relgraph.pipeline.planning.evidence import EvidencePlan
from relgraph.pipeline.planning.jobs import Jobs
from relgraph.pipeline.stages.parameters import (
    AttackImages,
    FitDetector,
    ImageSet,
)
from relgraph.views.settings import View

OF_EVERY_SET = "dataset", "model", "images", "graphs", "activations"


class DetectorPlan(EvidencePlan):
    """For a study, detectors are fitted on all attacks alone.

    A `brief` one also has no harmless changes, and stores only degrees.
    """

    def __init__(
        self,
        jobs: Jobs,
        config: Config,
        experiment: Experiment,
        seed: int,
        for_study: bool = False,
        brief: bool = False,
    ) -> None:
        super().__init__(jobs, config, experiment, seed)
        self._for_study = for_study
        self.attacks = {entry.name: entry for entry in experiment.attacks if not entry.is_adaptive}
        self.changes = {} if brief else {change.name: change for change in experiment.harmless}
        self._n_test = math.ceil(self._n_held_out * (1 - FIT_SHARE - CALIBRATION_SHARE))
        for name, change in self.changes.items():
            self._sets[name] = ImageSet(Role.HARMLESS, change, (Part.TEST,))
            self._sizes[name] = self._n_test

        for attack in self.attacks.values():
            self._plan_attack(attack)
        self._plan_evidence([detector.settings for detector in experiment.detectors], brief)
        for detector in experiment.detectors:
            self._plan_detector(detector)

    def _plan_attack(self, entry: AttackEntry) -> None:
        method, content, available = None, None, self._n_held_out
        quantize = not entry.path and self._quantizes(entry.quantize)
        census, inputs = self._estimates.census, self.files_of("dataset", "model")
        try:
            check_feasible(entry.settings, census.sides, census.levels if quantize else None)
        except InputError as error:
            raise InputError(f"{self.experiment.name}, {entry.name}: {error}") from None
        if entry.is_transfer:
            surrogate = entry.second_model or self.experiment.model
            inputs |= self._second_model(surrogate, entry.name, ATTACKER)
        if entry.path is None:
            method = entry.reference
        else:
            content = self._jobs.fingerprints.of_file(entry.path)
            available = count_copies(NpzFile(entry.path))
        size = min(available, entry.max_images or available)
        self._sets[entry.name], self._sizes[entry.name] = ImageSet(Role.ATTACKED), size
        n_shards = 1 if entry.path else self._n_shards(size)
        passes = entry.settings.passes if isinstance(entry.settings, AttackSettings) else 2
        passes *= most_runs(entry.settings)
        self.files[f"images/{entry.name}"] = self._add(
            "attacks",
            f"attacking with {entry.name}",
            "attack:attack_shard",
            AttackImages(method, entry.options, entry.max_images, content, quantize),
            loads=method,
            inputs=inputs,
            n_shards=n_shards,
            resources=self._estimates.passes(passes * size / n_shards),
            locations={"path": entry.path},
        ).shards()

    def _plan_detector(self, entry: DetectorEntry) -> None:
        needs = set(entry.settings.needs)
        families = {name: attack.description()["family"] for name, attack in self.attacks.items()}
        n_fits = len(fitting_sets(families, entry.settings))
        inputs = self.files_of(*OF_EVERY_SET) | self._evidence_for(entry.settings)
        estimates, n_inputs = self._estimates, sum(self._sizes.values())
        passes = 8 * n_inputs if needs & {"model", "witness"} else 0
        if entry.second_model is not None:
            inputs |= self._second_model(entry.second_model, entry.name, DEFENDER)
            estimates = replace(estimates, settings=entry.second_model)
        fitted = self._add(
            "gpu-detectors" if needs & {"model", "witness", "gpu"} else "detectors",
            f"fitting {entry.name}",
            "detector:fit_and_score",
            FitDetector(entry.reference, entry.options, self._sets, self._for_study, families),
            loads=entry.reference,
            inputs=inputs,
            resources=estimates.detector(n_inputs, n_fits, passes),
        )
        self.files[f"detectors/{entry.name}"] = [fitted.file("detector.safetensors")]
        self.files[f"scores/{entry.name}"] = [fitted.file("scores.safetensors")]

    def _fitted(self, name: str) -> Files:
        """The inputs of a job that uses a fitted detector."""
        detector, scores = (self.files[f"{kind}/{name}"] for kind in ("detectors", "scores"))
        (entry,) = (entry for entry in self.experiment.detectors if entry.name == name)
        files = self.files_of("dataset", "model") | self._witnesses_of(self._wanted(entry.settings))
        if entry.second_model is not None:
            files |= self._second_model(entry.second_model, entry.name, DEFENDER)
        return files | {"detector": detector, "scores": scores}

    def _views_of(self, detector: DetectorEntry) -> list[View]:
        return self.experiment.views if "views" in detector.settings.needs else []
