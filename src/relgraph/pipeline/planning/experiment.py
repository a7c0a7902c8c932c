"""The artifacts of one experiment at one seed, up to its guard."""

from collections import defaultdict
from pathlib import Path

from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.config import Config, Experiment
from relgraph.detectors.evidence.sets import CLEAN
from relgraph.evaluation.description import Files, RunDescription
from relgraph.pipeline.planning.adaptive import AdaptivePlan
from relgraph.pipeline.planning.detectors import OF_EVERY_SET
from relgraph.pipeline.planning.jobs import Jobs
from relgraph.pipeline.stages.parameters import (
    PackGuard,
    SilenceNodes,
)
from relgraph.pipeline.stages.task import as_json
from relgraph.settings import Json
from relgraph.storage.checksums import CHECKSUMS

FOR_TABLES = "dataset", "images", "graphs", "scores", "adaptive"


class ExperimentPlan(AdaptivePlan):
    """For a study, no guard is packed."""

    def __init__(
        self,
        jobs: Jobs,
        config: Config,
        experiment: Experiment,
        seed: int,
        for_study: bool = False,
        brief: bool = False,
    ) -> None:
        super().__init__(jobs, config, experiment, seed, for_study, brief)
        self._adaptive: list[Json] = []
        for attack in experiment.attacks:
            if isinstance(attack.settings, AdaptiveSettings):
                self._adaptive += self._plan_adaptive(attack, attack.settings)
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
            inputs=self.files_of(*OF_EVERY_SET) | self._fitted("wsr2"),
            resources=self._estimates.graphs(3 * sum(self._sizes.values())),
        )
        return {"ablation": [ablation.file("rows.json")], "checksums": [ablation.file(CHECKSUMS)]}
