"""The artifacts that detectors read about each set of inputs."""

import math
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

from relgraph.attacks.drawn.families import FOR_FITTING
from relgraph.config import Config, Experiment
from relgraph.data.split import FIT_SHARE
from relgraph.detectors.evidence.sets import CLEAN, Role
from relgraph.detectors.settings import (
    IF_POSSIBLE,
    LOOKS,
    OPINIONS,
    ROBUST_OPINION,
    DetectorSettings,
)
from relgraph.evaluation.description import Files
from relgraph.pipeline.planning.classifier import DEFENDER, ClassifierPlan
from relgraph.pipeline.planning.jobs import Artifact, Jobs
from relgraph.pipeline.planning.resources import Resources
from relgraph.pipeline.stages.parameters import (
    ChooseWitness,
    CompareViews,
    ConsultWitness,
    DrawInputs,
    ExtractGraphs,
    HardenWitness,
    ImageSet,
)

_PAPER_DEPTH = 2
_BY_THE_MODEL = {"views", *LOOKS} - OPINIONS
_DRAWN = "drawn inputs"  # no name in a config has a space
_ROBUST = "robust-witness"
_USUAL_EPOCHS = 60
_PASSES_PER_THREAT = 40
_GRAPHS_PER_OPINION = 10  # a pretrained witness enlarges small images


class EvidencePlan(ClassifierPlan):
    def __init__(self, jobs: Jobs, config: Config, experiment: Experiment, seed: int) -> None:
        super().__init__(jobs, config, experiment, seed)
        self._sets = {CLEAN: ImageSet(Role.CLEAN)}
        self._sizes = {CLEAN: self._n_held_out}
        self._hardening = experiment.hardening(has_witness=bool(experiment.witness))
        self._graph = experiment.graph
        if self._graph.depth == "auto" and experiment.model.head:
            self._graph = self._graph.model_copy(update={"depth": _PAPER_DEPTH})

    def _n_shards(self, n_images: int) -> int:
        return max(1, math.ceil(n_images / self._config.shard_size))

    def _quantizes(self, own_choice: bool | None = None) -> bool:
        choices = own_choice, self.experiment.quantize, self._config.quantize
        return next(choice for choice in choices if choice is not None)

    def _plan_evidence(self, detectors: Sequence[DetectorSettings], degrees_only: bool) -> None:
        """Graphs are results in their own right. The rest is made only if a detector reads it."""
        for name, images in self._sets.items():
            parameters = ExtractGraphs(images, self._graph, degrees_only)
            inputs = (
                {"images": self.files[f"images/{name}"]} if images.role is Role.ATTACKED else {}
            )
            job = "graphs:extract_graph_shard", parameters, inputs, self._sizes[name]
            graphs = self._add_by_shard("graphs", f"graphs of {name}", *job, 1)
            self.files[f"graphs/{name}"] = graphs.shards()
            self.files[f"activations/{name}"] = graphs.shards("activations")
            for kind, shards in self._plan_looks(detectors, name, inputs, graphs).items():
                self.files[f"{kind}/{name}"] = shards
        if learners := [detector for detector in detectors if "drawn" in detector.needs]:
            self._plan_drawn(learners)
        if any("reference" in detector.needs for detector in detectors):
            reference = self._add(
                "references",
                "reference activations",
                "reference:record_reference",
                None,
                inputs=self.files_of("dataset", "model"),
                resources=self._estimates.passes(5000),
            )
            self.files["reference"] = [reference.file("activations.zip")]

    def _evidence_for(self, detector: DetectorSettings) -> Files:
        """Beyond graphs and activations."""
        wanted = self._wanted(detector)
        kinds = [*wanted & {"reference"}, *["views"] * bool(wanted & _BY_THE_MODEL)]
        opinions = sorted({self._store_of(opinion) for opinion in wanted & OPINIONS})
        files = self.files_of(*kinds, *opinions)
        files |= self._robust_witness() if ROBUST_OPINION in wanted else {}
        if "drawn" in wanted:
            drawn = (f"drawn/{kind}" for kind in ("images", "views", *opinions))
            files |= {name: self.files[name] for name in drawn}
        return files

    def _store_of(self, opinion: str) -> str:
        """A robust witness that was asked for may train for long, and nothing else should wait."""
        is_apart = opinion == ROBUST_OPINION and self.experiment.asks_for_robust_witness
        return "robust-opinions" if is_apart else "opinions"

    def _wanted(self, detector: DetectorSettings) -> Set[str]:
        wanted = {name.removesuffix(IF_POSSIBLE) for name in detector.needs | detector.wishes}
        wanted -= set() if self.experiment.witness else {"opinion"}
        return wanted if self._hardening else wanted - {ROBUST_OPINION}

    def _plan_drawn(self, detectors: Sequence[DetectorSettings]) -> None:
        experiment, n_sources = self.experiment, math.ceil(self._n_held_out * FIT_SHARE)
        has_threats = any("drawn" in detector.attacks_to_fit_on for detector in detectors)
        n_shards = self._n_shards(n_sources)
        self.files["drawn/images"] = self._add(
            "drawn",
            "drawing threats and harmless changes",
            "drawn:draw_shard",
            DrawInputs(has_threats, experiment.drawn_eps, self._quantizes()),
            inputs=self.files_of("dataset", "model"),
            n_shards=n_shards,
            resources=self._estimates.passes(
                _PASSES_PER_THREAT * FOR_FITTING[1] * n_sources / n_shards
            ),
        ).shards()
        looks = self._plan_looks(detectors, _DRAWN, {"images": self.files["drawn/images"]}, None)
        self.files |= {f"drawn/{kind}": shards for kind, shards in looks.items()}

    def _plan_looks(
        self,
        detectors: Sequence[DetectorSettings],
        name: str,
        inputs: Files,
        graphs: Artifact | None,
    ) -> Files:
        """The witness has jobs of its own, so that other views do not run it again."""
        images, made = self._sets.get(name), Files()
        size = self._sizes.get(name, math.ceil(self._n_held_out * FIT_SHARE))
        n_each = 1 if images else sum(FOR_FITTING)
        lookers = [d for d in detectors if self._wanted(d) & _BY_THE_MODEL or not images]
        needs = {need for d in lookers for need in d.needs} & {*_BY_THE_MODEL, "graphs"}
        wishes = {wish for d in lookers for wish in d.wishes} - OPINIONS
        if lookers:
            graph = self._graph if "graphs" in needs | wishes else None
            views = self.experiment.views if "views" in needs else []
            own = inputs | ({"key": self._key()} if views else {})
            if graphs is not None:
                own |= {"activations": graphs.shards("activations")}
                own |= {"graphs": graphs.shards()} if graph else {}
            parameters = CompareViews(images, graph, views, sorted(needs), sorted(wishes))
            job = "views:compare_view_shard", parameters, own, size, n_each * (1 + len(views))
            made["views"] = self._add_by_shard("views", f"views of {name}", *job).shards()
        stores = defaultdict[str, Files](dict)
        for opinion in sorted({each for d in detectors for each in self._wanted(d) & OPINIONS}):
            stores[self._store_of(opinion)] |= self._witnesses_of({opinion})
        for store, witnesses in stores.items():
            asked = "opinions:consult_witness", ConsultWitness(images), inputs | witnesses
            made[store] = self._add_by_shard(
                "views", f"{store} on {name}", *asked, size, n_each * _GRAPHS_PER_OPINION
            ).shards()
        return made

    def _add_by_shard(
        self,
        stage: str,
        label: str,
        function: str,
        parameters: object,
        inputs: Files,
        size: int,
        n_graphs: int,
    ) -> Artifact:
        n_shards = self._n_shards(size)
        sharded = [kind for kind in ("images", "graphs", "activations") if kind in inputs]
        return self._add(
            stage,
            label,
            function,
            parameters,
            inputs=self.files_of("dataset", "model") | inputs,
            n_shards=n_shards,
            by_shard=[kind for kind in sharded if len(inputs[kind]) == n_shards],
            resources=self._estimates.graphs(n_graphs * size / n_shards),
        )

    def _witnesses_of(self, wanted: Set[str]) -> Files:
        files = self._witness() if "opinion" in wanted else {}
        return files | (self._robust_witness() if ROBUST_OPINION in wanted else {})

    def _robust_witness(self) -> Files:
        settings = self._hardening
        assert settings is not None
        n_seen = (settings.epochs or _USUAL_EPOCHS) * (self._n_train or self._n_held_out)
        files = Files()
        if settings.model is not None:
            (files["robust-model"],) = self._second_model(
                settings.model, _ROBUST, DEFENDER
            ).values()
        update = {"model": None, "eps": settings.eps or self.experiment.drawn_eps}
        witness = self._add(
            "robust-witnesses",
            "preparing the robust witness",
            "robust_witness:prepare_robust_witness",
            HardenWitness(settings.model_copy(update=update), self.experiment.certified),
            inputs=self.files_of("dataset", "model") | files,
            resources=self._estimates.passes(n_seen * max(2, (settings.side or 0) ** 2 / 500)),
        )
        self.files["robust-witness"] = [witness.file("witness.safetensors")]
        return files | self.files_of("robust-witness")

    def _witness(self) -> Files:
        witness = self._add(
            "witnesses",
            "choosing the witness",
            "witness:prepare_witness",
            ChooseWitness(str(self.experiment.witness)),
            inputs=self.files_of("dataset", "model"),
            resources=self._estimates.passes(5000),
        )
        return {"witness": self.files.setdefault("witness", [witness.file("witness.safetensors")])}

    def _key(self) -> list[Path]:
        key = self._add(
            "keys", "the key of the views", "key:draw_key", None, resources=Resources(500, 0)
        )
        return self.files.setdefault("key", [key.file("key.safetensors")])
