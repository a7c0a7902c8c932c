"""A study's table and figure."""

import json
import math

import pandas as pd
from matplotlib.figure import Figure

from relgraph.detectors.store import DETECTOR
from relgraph.evaluation import summaries
from relgraph.evaluation.detection import detection_by_seed, over_seeds
from relgraph.evaluation.formats import to_csv
from relgraph.evaluation.runs import WORST_CASE, Run
from relgraph.report.drawing import save_figure, styled
from relgraph.storage.atomic import write_text
from relgraph.storage.task import Task
from relgraph.storage.tensors import read_tensors

_KEYS = ["experiment", "variant", "detector", "attack"]


def make_study(task: Task) -> None:
    table = _ablation(task) if task.parameters["study"] == "ablation" else _variants(task)
    write_text(task.outputs["table"], to_csv(table))
    with styled():
        save_figure(_draw(table, task.parameters["study"]), task.outputs["figure"])


def _variants(task: Task) -> pd.DataFrame:
    """Each detector fitted once on all attacks, with means over the seeds."""
    by_variant: dict[str, list[Run]] = {}
    for description in task.parameters["runs"]:
        by_variant.setdefault(description["variant"], []).append(Run(description, task))
    tables = []
    for variant, runs in by_variant.items():
        rows = over_seeds(detection_by_seed(runs)).query("fitted_on == 'all'")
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
            arrays = read_tensors(run.files[f"detectors/{name}"][0], DETECTOR)[1]
            rows.append((run.experiment, name, float(arrays.get("fit-0/validation", math.nan))))
    table = pd.DataFrame(rows, columns=["experiment", "detector", "auroc_fit"])
    return table.groupby(["experiment", "detector"])["auroc_fit"].mean()


def _ablation(task: Task) -> pd.DataFrame:
    rows = [
        {"experiment": run["experiment"], "seed": run["seed"], **row}
        for run in task.parameters["runs"]
        for row in json.loads(task.input(f"{run['key']}/ablation").read_text())["rows"]
    ]
    measures = ["seed", "n_silenced", "model_accuracy", "still_fooled", "auroc", "note"]
    return pd.DataFrame(rows)[_KEYS + measures]


def _draw(table: pd.DataFrame, study: str) -> Figure:
    panels = table[table["attack"] != WORST_CASE].groupby(["experiment", "detector"], sort=False)
    figure = Figure((7, 2.8 * len(panels)), layout="constrained")
    for index, (names, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, index)
        for attack, own in rows.groupby("attack", sort=False):
            axes.plot(own.groupby("variant", sort=False)["auroc"].mean(), "o-", label=attack)
        accuracy = rows.groupby("variant", sort=False)["model_accuracy"].mean()
        axes.plot(accuracy, "k--", label="model accuracy")
        axes.set(title=": ".join(names), xlabel=study, ylabel="AUROC")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
