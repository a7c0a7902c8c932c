"""The artifacts of one experiment at one seed, from its attacks to its guard."""

import math
from pathlib import Path
from typing import Any

from relgraph.attacks.external_settings import count_images
from relgraph.config import AttackEntry, Config, DetectorEntry, Experiment
from relgraph.data.npz import NpzFile
from relgraph.data.split import CALIBRATION_SHARE, FIT_SHARE
from relgraph.pipeline.classifier import ClassifierPlan
from relgraph.pipeline.jobs import Artifact, Files, Jobs, Needs
from relgraph.storage.checksums import CHECKSUMS

_DEFAULT_NOISE = 8 / 255
_PAPER_DEPTH = 2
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
        changes = {"noise": {"kind": "noise", "eps": self._noise()}, "jpeg": {"kind": "jpeg"}}
        self.changes: dict[str, Any] = {} if brief else changes
        self._sizes = {"clean": self._n_held_out}
        n_test = math.ceil(self._n_held_out * (1 - FIT_SHARE - CALIBRATION_SHARE))
        self._sizes |= dict.fromkeys(self.changes, n_test)
        for attack in self.attacks.values():
            self._plan_attack(attack)
        for name in self._sizes:
            self._plan_graphs(name)
        for detector in experiment.detectors:
            self._plan_detector(detector)
        self._adaptive: list[dict[str, Any]] = []
        for attack in experiment.attacks:
            if attack.is_adaptive:
                self._plan_adaptive(attack)
        self.guard = self._plan_guard() if seed == config.seed and not brief else None

    def description(self) -> dict[str, Any]:
        """What the tables need to know."""
        return {
            "experiment": self.experiment.name,
            "seed": self.seed,
            "key": self.key,
            "attacks": [[name, entry.threat()] for name, entry in self.attacks.items()],
            "adaptive": self._adaptive,
            "changes": list(self.changes),
            "detectors": [entry.name for entry in self.experiment.detectors],
        }

    def _n_shards(self, n_images: int) -> int:
        return max(1, math.ceil(n_images / self._config.shard_size))

    def _noise(self) -> float:
        """The largest L∞ bound among the attacks."""
        attacks = [entry.create() for entry in self.attacks.values()]
        bounds = [getattr(attack, "eps", None) for attack in attacks if attack.norm == "linf"]
        return max(filter(None, bounds), default=_DEFAULT_NOISE)

    def _plan_attack(self, entry: AttackEntry) -> None:
        attack, code = entry.create(), ["relgraph.attacks.job:attack_shard"]
        parameters = {"options": attack.model_dump(mode="json"), "max_images": entry.max_images}
        if entry.path is None:
            available, passes = self._n_held_out, attack.passes
            parameters["method"] = entry.reference
            code.append(entry.reference)
        else:
            available, passes = count_images(NpzFile(entry.path)), 2
            parameters["content"] = self._jobs.fingerprints.of_file(entry.path)
        size = self._sizes[entry.name] = min(available, entry.max_images or available)
        n_shards = 1 if entry.path else self._n_shards(size)
        self.files[f"images/{entry.name}"] = self._add(
            "attacks",
            f"attacking with {entry.name}",
            code=code,
            parameters=parameters,
            inputs=self._pick("dataset", "model"),
            n_shards=n_shards,
            needs=self._estimates.passes(passes * size / n_shards),
            locations={"path": entry.path},
        ).shards()

    def _graph_settings(self) -> dict[str, Any]:
        settings = self.experiment.graph.model_dump(mode="json")
        if settings["depth"] == "auto" and self.experiment.model.head:
            settings["depth"] = _PAPER_DEPTH
        return settings

    def _view_settings(self) -> list[dict[str, Any]]:
        return [view.model_dump(mode="json") for view in self.experiment.views]

    def _add_for_set(
        self, stage: str, name: str, code: str, extra: Files, **parameters: Any
    ) -> Artifact:
        inputs, n_shards = self._pick("dataset", "model") | extra, self._n_shards(self._sizes[name])
        if name in self.attacks:
            inputs["images"] = self.files[f"images/{name}"]
        sharded = [kind for kind in ("images", "graphs", "activations") if kind in inputs]
        parameters |= {"graph": self._graph_settings(), "change": self.changes.get(name)}
        parameters["by_shard"] = [kind for kind in sharded if len(inputs[kind]) == n_shards]
        n_graphs = self._sizes[name] / n_shards * max(1, len(parameters.get("views", ())))
        return self._add(
            stage,
            f"{stage} of {name}",
            code=[code],
            parameters=parameters,
            inputs=inputs,
            n_shards=n_shards,
            needs=self._estimates.graphs(n_graphs),
        )

    def _plan_graphs(self, name: str) -> None:
        code = "relgraph.graphs.job:extract_graph_shard"
        graphs = self._add_for_set("graphs", name, code, {}, degrees_only=self._brief)
        self.files[f"graphs/{name}"] = graphs.shards()
        self.files[f"activations/{name}"] = graphs.shards("activations")

    def _plan_key(self) -> None:
        code = ["relgraph.views.store:draw_key"]
        key = self._add(
            "keys", "the key of the views", code=code, parameters={}, needs=Needs(500, 0)
        )
        self.files["key"] = [key.file("key.safetensors")]

    def _plan_views(self) -> None:
        self._plan_key()
        for name in self._sizes:
            originals = {kind: self.files[f"{kind}/{name}"] for kind in ("graphs", "activations")}
            self.files[f"views/{name}"] = self._add_for_set(
                "views",
                name,
                "relgraph.views.job:compare_view_shard",
                originals | self._pick("key"),
                views=self._view_settings(),
            ).shards()

    def _plan_reference(self) -> None:
        reference = self._add(
            "references",
            "reference activations",
            code=["relgraph.graphs.job:record_reference"],
            parameters={},
            inputs=self._pick("dataset", "model"),
            needs=self._estimates.passes(5000),
        )
        self.files["reference"] = [reference.file("activations.zip")]

    def _set_inputs(self, needs: set[str]) -> Files:
        """The files that describe the sets of inputs to a detector with these needs."""
        kinds = {"dataset", "model", "images", "graphs", "activations"}
        kinds |= needs & {"reference", "views"}
        return {name: paths for name, paths in self.files.items() if name.split("/")[0] in kinds}

    def _plan_detector(self, entry: DetectorEntry) -> None:
        detector = entry.create()
        needs = set(detector.needs)
        if "reference" in needs:
            self._plan_reference()
        if "views" in needs:
            self._plan_views()
        n_fits = 2 * len(self.attacks) + 1 if detector.learns_from_attacks else 1
        estimate = self._estimates.detector(sum(self._sizes.values()), n_fits, "model" in needs)
        fitted = self._add(
            "gpu-detectors" if "gpu" in needs else "detectors",
            f"fitting {entry.name}",
            code=["relgraph.detectors.job:fit_detector", entry.reference],
            parameters={
                "method": entry.reference,
                "options": detector.model_dump(mode="json"),
                "attacks": sorted(self.attacks),
                "changes": self.changes,
                "pooled_only": self._brief,
            },
            inputs=self._set_inputs(needs),
            needs=estimate,
        )
        self.files[f"detectors/{entry.name}"] = [fitted.file("detector.safetensors")]
        self.files[f"scores/{entry.name}"] = [fitted.file("scores.safetensors")]

    def _screen(self, detector: DetectorEntry) -> tuple[Files, dict[str, Any]]:
        """The inputs and parameters of a job that runs a fitted detector on new images."""
        inputs = self._pick("dataset", "model") | {
            "detector": self.files[f"detectors/{detector.name}"],
            "scores": self.files[f"scores/{detector.name}"],
        }
        views = self._view_settings() if "views" in detector.kind.needs else []
        return inputs, {"graph": self._graph_settings(), "views": views}

    def _plan_adaptive(self, entry: AttackEntry) -> None:
        self._plan_key()
        settings, n_test = entry.create(), self._sizes["noise"]
        n_images = min(n_test, entry.max_images or n_test)
        for detector in (own for own in self.experiment.detectors if own.name in settings.against):
            inputs, parameters = self._screen(detector)
            n_graphs = (
                4 * settings.steps * settings.draws * (1 + len(parameters["views"])) * n_images
            )
            n_shards = min(n_images, self._n_shards(n_graphs // _GRAPHS_PER_SHARD_IMAGE))
            for eps in dict.fromkeys(settings.eps):
                options = settings.model_dump(exclude={"against"}) | {"eps": eps}
                key = f"{entry.name}-{detector.name}-{eps:.6g}"
                self.files[f"adaptive/{key}"] = self._add(
                    "adaptive",
                    f"evading {detector.name} at ε = {eps:.3g}",
                    code=["relgraph.adaptive.job:attack_detector"],
                    parameters=parameters | {"options": options, "max_images": entry.max_images},
                    inputs=inputs | self._pick("key"),
                    n_shards=n_shards,
                    needs=self._estimates.graphs(n_graphs / n_shards),
                ).shards()
                row = {
                    "attack": entry.name,
                    "detector": detector.name,
                    "eps": eps,
                    "fpr": settings.fpr,
                }
                self._adaptive.append(row | {"key": key})

    def _plan_guard(self) -> Path | None:
        """Of `fused`, or else of the first built-in detector."""
        built_in = [entry for entry in self.experiment.detectors if entry.method in entry.built_in]
        if not built_in:
            return None
        inputs, parameters = self._screen(min(built_in, key=lambda entry: entry.method != "fused"))
        threats = {name: entry.threat() for name, entry in self.attacks.items()}
        return self._add(
            "guards",
            "packing the guard",
            code=["relgraph.guarding.job:pack_guard"],
            parameters=parameters | {"threats": threats, "files": self._file_settings},
            inputs=inputs | {"graphs": self.files["graphs/clean"]},
            needs=self._estimates.passes(10),
        ).file("guard.safetensors")

    def plan_ablation(self) -> Files:
        sets = {"attacks": sorted(self.attacks), "changes": {}, "graph": self._graph_settings()}
        ablation = self._add(
            "ablations",
            "silencing nodes",
            code=["relgraph.studies.ablation:silence_nodes"],
            parameters=sets,
            inputs=self._set_inputs(set()) | {"detector": self.files["detectors/wsr2"]},
            needs=self._estimates.graphs(3 * sum(self._sizes.values())),
        )
        return {"ablation": [ablation.file("rows.json")], "checksums": [ablation.file(CHECKSUMS)]}
