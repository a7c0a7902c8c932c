"""The tables of the studies."""

import json
import math
from collections.abc import Sequence

import pandas as pd

from relgraph.detectors.protocol import FittedOn
from relgraph.detectors.store import StoredDetector
from relgraph.evaluation import summaries
from relgraph.evaluation.description import Files, RunDescription
from relgraph.evaluation.detection import detection_by_seed, over_seeds
from relgraph.evaluation.overview import overview
from relgraph.evaluation.runs import Run
from relgraph.settings import Json

_KEYS = ["experiment", "variant", "detector", "attack"]


def variants_table(descriptions: Sequence[RunDescription], files: Files) -> pd.DataFrame:
    """Each detector fitted once on all attacks, with means over the seeds."""
    tables = []
    for variant in dict.fromkeys(description.variant for description in descriptions):
        runs = [Run(each, files) for each in descriptions if each.variant == variant]
        rows = over_seeds(detection_by_seed(runs))
        rows = rows[rows["fitted_on"] == FittedOn.ALL]
        accuracy = summaries.attacks(runs).groupby("experiment")["model_accuracy"].mean()
        rows = rows.assign(variant=variant, model_accuracy=rows["experiment"].map(accuracy))
        tables.append(rows.join(_auroc_inside_the_fit_part(runs), on=["experiment", "detector"]))
    measures = ["auroc", "auroc_low", "auroc_high", "tpr_at_5", "auroc_fit", "model_accuracy"]
    return pd.concat(tables)[[*_KEYS, *measures, "note"]]


def _auroc_inside_the_fit_part(runs: list[Run]) -> pd.Series:
    """What a setting may be chosen by: a regression's AUROC on the fold that tuned its penalty."""
    rows = []
    for run in runs:
        for name in run.detectors:
            stored = StoredDetector(*run.files[f"scores/{name}"], *run.files[f"detectors/{name}"])
            rows.append(
                (run.experiment, name, float(stored.deployable.state.get("validation", math.nan)))
            )
    table = pd.DataFrame(rows, columns=["experiment", "detector", "auroc_fit"])
    return table.groupby(["experiment", "detector"])["auroc_fit"].mean()


def evidence_table(descriptions: Sequence[RunDescription], files: Files) -> pd.DataFrame:
    """A row for each choice of evidence, with means over the seeds."""
    tables = []
    for variant in dict.fromkeys(description.variant for description in descriptions):
        runs = [Run(each, files) for each in descriptions if each.variant == variant]
        detection, alarms = over_seeds(detection_by_seed(runs)), summaries.false_alarms(runs)
        aware = summaries.adaptive(runs), summaries.certified(runs)
        rows = overview(detection, alarms, *aware).assign(variant=variant)
        fits = pd.DataFrame(map(_about_the_fit, runs)).groupby("experiment")
        about = fits.agg({"evidence": "first", "missed_fit": "mean", "ms_per_input": "mean"})
        tables.append(rows.join(about, on="experiment"))
    table = pd.concat(tables).drop_duplicates(["experiment", "evidence"])
    table = table.sort_values("experiment", kind="stable")
    measures = ["missed_fit", "evasion", "worst_attack", "worst_attack_evasion", "lowest_auroc"]
    measures += ["harmless_false_alarms", "worst_change", "ms_per_input"]
    return table[["experiment", "variant", *measures, "evidence"]]


def _about_the_fit(run: Run) -> Json:
    (name,) = run.detectors
    stored = StoredDetector(*run.files[f"scores/{name}"], *run.files[f"detectors/{name}"])
    used = stored.header["settled"]["evidence"]
    return {
        "experiment": run.experiment,
        "evidence": " ".join(kind for kind in used if used[kind]),
        "missed_fit": float(stored.deployable.state.get("missed", math.nan)),
        "ms_per_input": sum(stored.header["cost"].values()),
    }


def ablation_table(descriptions: Sequence[RunDescription], files: Files) -> pd.DataFrame:
    rows = [
        {"experiment": run.experiment, "seed": run.seed, **row}
        for run in descriptions
        for row in json.loads(files[f"{run.key}/ablation"][0].read_text())["rows"]
    ]
    measures = ["seed", "n_silenced", "model_accuracy", "still_fooled", "auroc", "note"]
    return pd.DataFrame(rows)[_KEYS + measures]
