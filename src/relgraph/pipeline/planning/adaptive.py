"""The artifacts of the adaptive attacks, and of the guard that one attacker fits."""

import itertools
from functools import cached_property

from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.config import Experiment
from relgraph.entries import AttackEntry
from relgraph.errors import InputError
from relgraph.pipeline.planning.classifier import ATTACKERS_GUARD, SEEDS_APART
from relgraph.pipeline.planning.detectors import DetectorPlan
from relgraph.pipeline.stages.parameters import AttackDetector
from relgraph.settings import Json

# An adaptive shard is sized by its most work, of which it seldom needs a tenth.
_GRAPHS_PER_SHARD_IMAGE = 500


class AdaptivePlan(DetectorPlan):
    def _plan_adaptive(self, entry: AttackEntry, settings: AdaptiveSettings) -> list[Json]:
        """Gives each row of the table."""
        rows: list[Json] = []
        n_images = min(self._n_test, entry.max_images or self._n_test)
        quantize, census = self._quantizes(entry.quantize), self._estimates.census
        detectors = [each for each in self.experiment.detectors if each.name in settings.against]
        for detector, attack in itertools.product(detectors, settings.singly()):
            (attacker,), (eps,), views = attack.attacker, attack.eps, self._views_of(detector)
            try:
                attack.check_feasible(census.sides, census.levels if quantize else None)
            except InputError as error:
                raise InputError(f"{self.experiment.name}, {entry.name}: {error}") from None
            inputs = self._fitted(detector.name) | {"key": self._key()}
            if attacker == "source":
                plan = self._attackers_plan
                own = plan._fitted(detector.name) | {"key": plan._key()}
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
            rows.append(row | {"norm": attack.norm, "eps": eps, "fpr": attack.fpr, "key": key})
        return rows

    @cached_property
    def _attackers_plan(self) -> DetectorPlan:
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


class _AttackersPlan(DetectorPlan):
    """The same model and settings, with other held-out images and another seed."""

    def __init__(self, defender: DetectorPlan, experiment: Experiment) -> None:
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
