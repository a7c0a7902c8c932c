"""The artifacts of one experiment at one seed, from its attacks to its guard."""

import math
from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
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
from relgraph.pipeline.planning.classifier import ClassifierPlan
from relgraph.pipeline.planning.jobs import Artifact, Jobs
from relgraph.pipeline.planning.resources import Resources
from relgraph.pipeline.stages.parameters import (
    AttackDetector,
    AttackImages,
    CompareViews,
    ExtractGraphs,
    FitDetector,
    ImageSet,
    PackGuard,
    SilenceNodes,
)
from relgraph.pipeline.stages.task import as_json
from relgraph.settings import Json
from relgraph.storage.checksums import CHECKSUMS
from relgraph.views.settings import View

_ATTACKER, _DEFENDER = 1, 2
_PAPER_DEPTH = 2
_OF_EVERY_SET = "dataset", "model", "images", "graphs", "activations"
FOR_TABLES = "dataset", "images", "graphs", "scores", "adaptive"
# An adaptive shard is sized like an ordinary attack's, which spends about this much on an image.
_GRAPHS_PER_SHARD_IMAGE = 50


class ExperimentPlan(ClassifierPlan):
    """A `brief` one has no harmless changes, stores only degrees, and fits on all attacks alone."""

    def __init__(
        self, jobs: Jobs, config: Config, experiment: Experiment, seed: int, brief: bool = False
    ) -> None:
        super().__init__(jobs, config, experiment, seed)
        self._brief = brief
        self.attacks = {entry.name: entry for entry in experiment.attacks if not entry.is_adaptive}
        self.changes = {} if brief else {change.name: change for change in experiment.harmless}
        self._n_test = math.ceil(self._n_held_out * (1 - FIT_SHARE - CALIBRATION_SHARE))
        self._sets = {CLEAN: ImageSet(Role.CLEAN)}
        self._sizes = {CLEAN: self._n_held_out}
        for name, change in self.changes.items():
            self._sets[name] = ImageSet(Role.HARMLESS, change, (Part.TEST,))
            self._sizes[name] = self._n_test
        self._graph = experiment.graph
        if self._graph.depth == "auto" and experiment.model.head:
            self._graph = self._graph.model_copy(update={"depth": _PAPER_DEPTH})
        self._adaptive: list[Json] = []

        for attack in self.attacks.values():
            self._plan_attack(attack)
        self._plan_evidence([detector.settings.needs for detector in experiment.detectors])
        for detector in experiment.detectors:
            self._plan_detector(detector)
        for attack in experiment.attacks:
            if isinstance(attack.settings, AdaptiveSettings):
                self._plan_adaptive(attack, attack.settings)
        self.guard = self._plan_guard() if seed == config.seed and not brief else None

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

    def _n_shards(self, n_images: int) -> int:
        return max(1, math.ceil(n_images / self._config.shard_size))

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
        choices = entry.quantize, self.experiment.quantize, self._config.quantize
        quantize = not entry.path and next(choice for choice in choices if choice is not None)
        census, inputs = self._estimates.census, self.files_of("dataset", "model")
        try:
            check_feasible(entry.settings, census.sides, census.levels if quantize else None)
        except InputError as error:
            raise InputError(f"{self.experiment.name}, {entry.name}: {error}") from None
        if entry.is_transfer:
            surrogate = entry.second_model or self.experiment.model
            inputs |= self._second_model(surrogate, entry.name, _ATTACKER)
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

    def _plan_evidence(self, needs: list[Set[str]]) -> None:
        """Graphs are results in their own right. The rest is made only if a detector reads it."""
        of_views = [kinds for kinds in needs if "views" in kinds]
        view_graph = self._graph if any("graphs" in kinds for kinds in of_views) else None
        views = self.experiment.views
        for name, images in self._sets.items():
            parameters = ExtractGraphs(images, self._graph, self._brief)
            graphs = self._add_for_set(
                "graphs", name, "graphs:extract_graph_shard", parameters, {}, 1
            )
            self.files[f"graphs/{name}"] = graphs.shards()
            self.files[f"activations/{name}"] = graphs.shards("activations")
            if of_views:
                inputs = {"key": self._key(), "activations": graphs.shards("activations")}
                inputs |= {"graphs": graphs.shards()} if view_graph else {}
                job = "views:compare_view_shard", CompareViews(images, view_graph, views)
                compared = self._add_for_set("views", name, *job, inputs, len(views))
                self.files[f"views/{name}"] = compared.shards()
        if any("reference" in kinds for kinds in needs):
            reference = self._add(
                "references",
                "reference activations",
                "reference:record_reference",
                None,
                inputs=self.files_of("dataset", "model"),
                resources=self._estimates.passes(5000),
            )
            self.files["reference"] = [reference.file("activations.zip")]

    def _add_for_set(
        self, stage: str, name: str, function: str, parameters: object, inputs: Files, n_graphs: int
    ) -> Artifact:
        inputs = self.files_of("dataset", "model") | inputs
        n_shards = self._n_shards(self._sizes[name])
        if name in self.attacks:
            inputs["images"] = self.files[f"images/{name}"]
        sharded = [kind for kind in ("images", "graphs", "activations") if kind in inputs]
        return self._add(
            stage,
            f"{stage} of {name}",
            function,
            parameters,
            inputs=inputs,
            n_shards=n_shards,
            by_shard=[kind for kind in sharded if len(inputs[kind]) == n_shards],
            resources=self._estimates.graphs(n_graphs * self._sizes[name] / n_shards),
        )

    def _key(self) -> list[Path]:
        key = self._add(
            "keys", "the key of the views", "key:draw_key", None, resources=Resources(500, 0)
        )
        return self.files.setdefault("key", [key.file("key.safetensors")])

    def _plan_detector(self, entry: DetectorEntry) -> None:
        needs = set(entry.settings.needs)
        families = {name: attack.description()["family"] for name, attack in self.attacks.items()}
        n_fits = len(fitting_sets(families, entry.settings.learns_from_attacks))
        inputs = self.files_of(*_OF_EVERY_SET, *needs & {"reference", "views"})
        estimates, n_inputs = self._estimates, sum(self._sizes.values())
        passes = 8 * n_inputs if needs & {"model", "witness"} else 0
        if entry.second_model is not None:
            inputs |= self._second_model(entry.second_model, entry.name, _DEFENDER)
            estimates = replace(estimates, settings=entry.second_model)
        fitted = self._add(
            "gpu-detectors" if needs & {"model", "witness", "gpu"} else "detectors",
            f"fitting {entry.name}",
            "detector:fit_and_score",
            FitDetector(entry.reference, entry.options, self._sets, self._brief, families),
            loads=entry.reference,
            inputs=inputs,
            resources=estimates.detector(n_inputs, n_fits, passes),
        )
        self.files[f"detectors/{entry.name}"] = [fitted.file("detector.safetensors")]
        self.files[f"scores/{entry.name}"] = [fitted.file("scores.safetensors")]

    def _fitted(self, name: str) -> Files:
        """The inputs of a job that uses a fitted detector."""
        detector, scores = (self.files[f"{kind}/{name}"] for kind in ("detectors", "scores"))
        return self.files_of("dataset", "model") | {"detector": detector, "scores": scores}

    def _views_of(self, detector: DetectorEntry) -> list[View]:
        return self.experiment.views if "views" in detector.settings.needs else []

    def _plan_adaptive(self, entry: AttackEntry, settings: AdaptiveSettings) -> None:
        n_images = min(self._n_test, entry.max_images or self._n_test)
        for detector in (d for d in self.experiment.detectors if d.name in settings.against):
            views = self._views_of(detector)
            n_graphs = 4 * settings.steps * settings.draws * (1 + len(views)) * n_images
            n_shards = min(n_images, self._n_shards(n_graphs // _GRAPHS_PER_SHARD_IMAGE))
            for eps in dict.fromkeys(settings.eps):
                attack = settings.model_copy(update={"against": [detector.reference], "eps": [eps]})
                key = f"{entry.name}-{detector.name}-{eps:.6g}"
                self.files[f"adaptive/{key}"] = self._add(
                    "adaptive",
                    f"evading {detector.name} at ε = {eps:.3g}",
                    "adaptive:attack_detector",
                    AttackDetector(self._graph, views, attack, entry.max_images),
                    inputs=self._fitted(detector.name) | {"key": self._key()},
                    n_shards=n_shards,
                    resources=self._estimates.graphs(n_graphs / n_shards),
                ).shards()
                row = {"attack": entry.name, "detector": detector.name, "eps": eps}
                self._adaptive.append(row | {"fpr": settings.fpr, "key": key})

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
        return self._add(
            "guards",
            "packing the guard",
            "guard:pack_guard",
            PackGuard(self._graph, self._views_of(detector), threats, self._file_settings),
            inputs=self._fitted(detector.name) | {"graphs": self.files[f"graphs/{CLEAN}"]},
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
