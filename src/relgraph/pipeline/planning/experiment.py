"""The artifacts of one experiment at one seed, from its attacks to its guard."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.base import AttackSettings
from relgraph.attacks.built_in import check_feasible, most_runs
from relgraph.config import Config, Experiment
from relgraph.data.sources.npz import NpzFile, count_copies
from relgraph.data.split import CALIBRATION_SHARE, FIT_SHARE, Part
from relgraph.detectors.evidence.sets import CLEAN, Role
from relgraph.detectors.protocol import fitting_sets
from relgraph.entries import AttackEntry, DetectorEntry
from relgraph.errors import InputError
from relgraph.evaluation.description import Files, RunDescription
from relgraph.pipeline.planning.classifier import ATTACKER, ATTACKERS_GUARD, DEFENDER, SEEDS_APART
from relgraph.pipeline.planning.evidence import EvidencePlan
from relgraph.pipeline.planning.jobs import Jobs
from relgraph.pipeline.stages.parameters import (
    AttackDetector,
    AttackImages,
    FitDetector,
    ImageSet,
    PackGuard,
    SilenceNodes,
)
from relgraph.pipeline.stages.task import as_json
from relgraph.settings import Json
from relgraph.storage.checksums import CHECKSUMS
from relgraph.views.settings import View

_OF_EVERY_SET = "dataset", "model", "images", "graphs", "activations"
FOR_TABLES = "dataset", "images", "graphs", "scores", "adaptive"
# An adaptive shard is sized by its most work, of which it seldom needs a tenth.
_GRAPHS_PER_SHARD_IMAGE = 500


class ExperimentPlan(EvidencePlan):
    """For a study, detectors are fitted on all attacks alone, and no guard is packed.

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
        self._adaptive: list[Json] = []

        for attack in self.attacks.values():
            self._plan_attack(attack)
        self._plan_evidence([detector.settings for detector in experiment.detectors], brief)
        for detector in experiment.detectors:
            self._plan_detector(detector)
        for attack in experiment.attacks:
            if isinstance(attack.settings, AdaptiveSettings):
                self._plan_adaptive(attack, attack.settings)
        self.guard = self._plan_guard() if seed == config.seed and not for_study else None

    def description(self) -> RunDescription:
        attacks = [(name, entry.description()) for name, entry in self.attacks.items()]
        names = list(self.changes.values()), [entry.name for entry in self.experiment.detectors]
        return RunDescription(
            self.experiment.name,
            self.seed,
            self.key,
            attacks,
            *names,
            self._adaptive,
            self._series(),
        )

    def _series(self) -> list[list[str]]:
        """The attacks that differ only in ε, where there are several."""
        alike = defaultdict(list)
        for name, entry in self.attacks.items():
            if entry.path is None and entry.options.get("eps"):
                rest = entry.method, entry.options | {"eps": None}, entry.second_model
                alike[as_json([*rest, entry.quantize])].append(name)
        return [names for names in alike.values() if len(names) > 1]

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
        inputs = self.files_of(*_OF_EVERY_SET) | self._evidence_for(entry.settings)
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
        files = self.files_of("dataset", "model") | self._witnesses_of(entry.settings)
        if entry.second_model is not None:
            files |= self._second_model(entry.second_model, entry.name, DEFENDER)
        return files | {"detector": detector, "scores": scores}

    def _views_of(self, detector: DetectorEntry) -> list[View]:
        return self.experiment.views if "views" in detector.settings.needs else []

    def _plan_adaptive(self, entry: AttackEntry, settings: AdaptiveSettings) -> None:
        n_images, quantize = (
            min(self._n_test, entry.max_images or self._n_test),
            self._quantizes(entry.quantize),
        )
        detectors = [each for each in self.experiment.detectors if each.name in settings.against]
        for detector, attack in itertools.product(detectors, settings.singly()):
            (attacker,), (eps,), views = attack.attacker, attack.eps, self._views_of(detector)
            try:
                attack.check_feasible(
                    self._estimates.census.sides,
                    self._estimates.census.levels if quantize else None,
                )
            except InputError as error:
                raise InputError(f"{self.experiment.name}, {entry.name}: {error}") from None
            inputs = self._fitted(detector.name) | {"key": self._key()}
            if attacker == "source":
                own = self._attackers_plan._fitted(detector.name) | {
                    "key": self._attackers_plan._key()
                }
                inputs |= {f"attacker/{name}": paths for name, paths in own.items()}
            n_graphs = attack.passes * (1 + len(views)) * n_images
            n_shards = min(n_images, self._n_shards(n_graphs // _GRAPHS_PER_SHARD_IMAGE))
            attack = attack.model_copy(update={"against": [detector.reference]})
            key = f"{entry.name}-{detector.name}-{attacker}-{eps:.6g}"
            self.files[f"adaptive/{key}"] = self._add(
                "adaptive",
                f"evading {detector.name} at ε = {eps:.3g} ({attacker})",
                "adaptive:attack_detector",
                AttackDetector(self._graph, views, attack, entry.max_images, quantize),
                inputs=inputs,
                n_shards=n_shards,
                resources=self._estimates.graphs(n_graphs / n_shards),
            ).shards()
            row = {"attack": entry.name, "detector": detector.name, "attacker": attacker}
            self._adaptive.append(
                row | {"norm": attack.norm, "eps": eps, "fpr": attack.fpr, "key": key}
            )

    @cached_property
    def _attackers_plan(self) -> "ExperimentPlan":
        entries = (entry.settings for entry in self.experiment.attacks)
        aware = (each for each in entries if isinstance(each, AdaptiveSettings))
        names = {name for each in aware if "source" in each.attacker for name in each.against}
        detectors = [entry for entry in self.experiment.detectors if entry.name in names]
        reads_named = any(
            d.settings.learns_from_attacks and "named" in d.settings.attacks_to_fit_on
            for d in detectors
        )
        attacks = list(self.attacks.values())[: None if reads_named else 1]
        own = {"attacks": attacks, "detectors": detectors, "harmless": []}
        return _AttackersPlan(self, self.experiment.model_copy(update=own))

    def _plan_guard(self) -> Path | None:
        """Of `fused`, or else of the first built-in detector that needs no second model."""
        built_in = [
            entry
            for entry in self.experiment.detectors
            if entry.method in entry.built_in and "witness" not in entry.settings.needs
        ]
        if not built_in:
            return None
        detector = min(built_in, key=lambda entry: entry.method != "fused")
        threats = {name: entry.description() for name, entry in self.attacks.items()}
        changes, rate = list(self.changes), self.experiment.guard.model_dump()
        graphs = {f"graphs/{name}": self.files[f"graphs/{name}"] for name in (CLEAN, *changes)}
        return self._add(
            "guards",
            "packing the guard",
            "guard:pack_guard",
            PackGuard(
                self._graph, self._views_of(detector), threats, changes, self._file_settings, rate
            ),
            inputs=self._fitted(detector.name) | graphs | self.files_of("images"),
            resources=self._estimates.passes(10),
        ).file("guard.safetensors")

    def plan_ablation(self) -> Files:
        ablation = self._add(
            "ablations",
            "silencing nodes",
            "ablation:silence_nodes",
            SilenceNodes(self._graph, self._sets),
            inputs=self.files_of(*_OF_EVERY_SET) | self._fitted("wsr2"),
            resources=self._estimates.graphs(3 * sum(self._sizes.values())),
        )
        return {"ablation": [ablation.file("rows.json")], "checksums": [ablation.file(CHECKSUMS)]}


class _AttackersPlan(ExperimentPlan):
    """The same model and settings, with other held-out images and another seed."""

    def __init__(self, defender: ExperimentPlan, experiment: Experiment) -> None:
        self._defender, seed = defender, defender.seed + ATTACKERS_GUARD * SEEDS_APART
        super().__init__(defender._jobs, defender._config, experiment, seed, for_study=True)

    def _plan_subject(self) -> None:
        defender = self._defender
        self.key, self._estimates = f"{defender.key}, the attacker's guard", defender._estimates
        self._n_train, self._n_held_out = defender._n_train, defender._n_test
        dataset = self._add(
            "attackers-datasets",
            "splitting the images",
            "attacker_dataset:split_for_attacker",
            None,
            inputs=defender.files_of("dataset"),
            resources=self._estimates.dataset(uses_torch=False),
        )
        self.files |= defender.files_of("model") | {"dataset": [dataset.file("dataset.zip")]}
