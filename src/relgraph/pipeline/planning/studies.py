"""The artifacts of the studies, which are planned only when one is asked for."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from relgraph.config import Config, Experiment
from relgraph.entries import DetectorEntry
from relgraph.errors import InputError
from relgraph.evaluation.description import Files, RunDescription
from relgraph.graphs.settings import RULE_NAMES
from relgraph.pipeline.planning.experiment import FOR_TABLES, ExperimentPlan
from relgraph.pipeline.planning.jobs import Artifact, Jobs
from relgraph.pipeline.planning.resources import Resources
from relgraph.pipeline.stages.parameters import Evaluate
from relgraph.settings import Json

STUDIES = ("rules", "activations", "ablation", "keep", "evidence")
_ACTIVATIONS = ("relu", "gelu", "tanh")
_KEEPS = (0.001, 0.003, 0.01, 0.03, 0.1)
_VARIANT = "a variant of fused"  # no name in a config has a space
_NOT_STUDIED = {
    "name",
    "views",
    "witness",
    "drawn_eps",
    "robust_witness",
    "certified",
    "detectors",
    "harmless",
    "guard",
}
_DETECTORS = ("lr-degree", "wsr2")


def plan_study(jobs: Jobs, config: Config, study: str) -> Artifact:
    runs: list[RunDescription] = []
    inputs: Files = {}
    for variant, experiment in _all_variants(study, config.experiments):
        for seed in range(config.seed, config.seed + config.repeats):
            plan = ExperimentPlan(jobs, config, experiment, seed, True, brief=study != "evidence")
            run = replace(plan.description(), key=str(len(runs)), variant=variant)
            runs.append(replace(run, detectors=[_VARIANT]) if study == "evidence" else run)
            inputs |= {f"{run.key}/{name}": paths for name, paths in _files(study, plan).items()}
    if not runs:
        needed = "with the detector `fused`" if study == "evidence" else "on `mlp` or `cnn`"
        raise InputError(f"the study of {study} needs an experiment {needed}")
    return jobs.add(
        "studies",
        f"the study of {study}",
        "study:make_study",
        Evaluate(runs, study),
        seed=config.seed,
        inputs=inputs,
        resources=Resources(2000, 20 * len(runs)),
    )


def _all_variants(study: str, experiments: list[Experiment]) -> list[tuple[str, Experiment]]:
    if study == "evidence":
        return [variant for each in experiments for variant in _evidence_variants(each)]
    return [variant for each in _distinct(experiments) for variant in _variants(study, each)]


def _files(study: str, plan: ExperimentPlan) -> Files:
    if study == "ablation":
        return plan.plan_ablation()
    if study == "evidence":
        own = {name: plan.files[name] for name in (f"scores/{_VARIANT}", f"detectors/{_VARIANT}")}
        return plan.files_of("dataset", "images", "graphs") | own
    return plan.files_of(*FOR_TABLES, "detectors")


def _evidence_variants(experiment: Experiment) -> Iterator[tuple[str, Experiment]]:
    """Of `fused` on drawn threats. Graphs of views are tried where the run has made them."""
    if not any(entry.method == "fused" for entry in experiment.detectors):
        return
    variants: dict[str, Json] = {"default": {}}
    variants |= {
        f"without {k}": {k: False}
        for k in ("views", "texture", "witness", "robust-witness", "graphs")
    }
    variants |= {f"with {kind}": {kind: True} for kind in ("activations", "distances")}
    if any({"graphs", "views"} <= entry.settings.needs for entry in experiment.detectors):
        variants["with graphs"] = {"graphs": True}
    variants["without occlusion"] = neither = {"occlusion": False, "grad-cam": False}
    variants |= {f"with {kind}": neither | {kind: "if-possible"} for kind in neither}
    attacks = [entry for entry in experiment.attacks if not entry.is_adaptive]
    for name, evidence in variants.items():
        given = {"method": "fused", "evidence": evidence, "learns_from": "drawn"}
        entry = DetectorEntry.model_validate({"name": "fused"} | given)
        # Beside the run's own detectors, it reads the evidence that was made for those.
        beside = [] if "if-possible" in evidence.values() else experiment.detectors
        detectors = [*beside, entry.model_copy(update={"name": _VARIANT})]
        yield name, experiment.model_copy(update={"attacks": attacks, "detectors": detectors})


def _distinct(experiments: list[Experiment]) -> Iterable[Experiment]:
    """The first of those that differ only in what no study uses."""
    by_content: dict[str, Experiment] = {}
    for experiment in experiments:
        content = experiment.model_dump_json(exclude=_NOT_STUDIED)
        by_content.setdefault(content, experiment)
    return by_content.values()


def _variants(study: str, experiment: Experiment) -> Iterator[tuple[str, Experiment]]:
    attacks = [entry for entry in experiment.attacks if not entry.is_adaptive]
    detectors = [DetectorEntry.model_validate(name) for name in _DETECTORS]
    base = experiment.model_copy(update={"attacks": attacks, "detectors": detectors})

    def changed(section: str, **update: object) -> Experiment:
        return base.model_copy(update={section: getattr(base, section).model_copy(update=update)})

    if study == "rules":
        yield from ((rule, changed("graph", rule=rule)) for rule in RULE_NAMES if rule != "auto")
    elif study == "keep":
        yield from ((str(keep), changed("graph", keep=keep)) for keep in _KEEPS)
    elif study == "ablation":
        yield "", base
    elif base.model.name is not None and base.model.trains:
        present = base.model.args.get("activation", "relu")  # which is not trained again
        for name in _ACTIVATIONS:
            args = base.model.args | ({} if name == present else {"activation": name})
            yield name, changed("model", args=args)
