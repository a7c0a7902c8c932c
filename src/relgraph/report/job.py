"""The report stage: one self-contained page, its figures as PDF, and the tables as LaTeX."""

import base64
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from relgraph.detectors.store import CLEAN
from relgraph.evaluation.formats import format_cell
from relgraph.evaluation.names import TABLES
from relgraph.evaluation.runs import Run
from relgraph.graphs.layout import Layout
from relgraph.report import figures
from relgraph.report.drawing import render, save_figure, styled
from relgraph.report.latex import to_latex
from relgraph.storage.atomic import write_text
from relgraph.storage.header import Format
from relgraph.storage.task import Task

REPORT = Format("report", 1)
_NAMES = dict.fromkeys(("experiment", "detector", "attack", "versus", "module", "note"), str)

Tables = dict[str, pd.DataFrame]


def make_report(task: Task) -> None:
    """Write the figures and tables beside the page, which comes last."""
    folder, stored = task.outputs["page"].parent, task.input("tables").parent
    tables = {name: _read_table(stored / f"{name}.csv") for name in TABLES}
    for name, table in tables.items():
        write_text(folder / "latex" / f"{name}.tex", to_latex(table))
    experiments: dict[str, dict[str, Any]] = {}
    for description in task.parameters["runs"]:
        name = description["experiment"]
        if name not in experiments:
            own = {key: table[table["experiment"] == name] for key, table in tables.items()}
            experiments[name] = _describe(Run(description, task), own, folder / "figures")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["cell"] = format_cell
    template = environment.from_string(
        files("relgraph.report").joinpath("page.html").read_text("utf-8")
    )
    header = REPORT.header({"seed": task.seed, "digest": task.digest})
    write_text(task.outputs["page"], template.render(experiments=experiments, header=header))


def _read_table(path: Path) -> pd.DataFrame:
    # An experiment may well be called "007" or "NA".
    return pd.read_csv(path, dtype=_NAMES, keep_default_na=False, na_values=[""])


def _describe(run: Run, tables: Tables, folder: Path) -> dict[str, Any]:
    images = {}
    with styled():
        for name, figure in _figures(run, tables):
            figure.draw_without_rendering()
            figure.set_layout_engine("none")  # laid out once for both formats
            save_figure(figure, folder / f"{run.experiment}-{name}.pdf")
            images[name] = base64.b64encode(render(figure, "png")).decode()
    detection = tables["detection"]
    deployed = detection[detection["fitted_on"].isin(["all", "clean"])]
    by_detector = deployed.groupby("detector", sort=False)
    leaders = pd.DataFrame(
        {
            "lowest AUROC": deployed[deployed["attack"] != "worst-case"]
            .groupby("detector")["auroc"]
            .min(),
            "caught, worst case": by_detector["tpr_at_5"].min(),
            "false alarms": by_detector["fpr_at_5"].first(),
            "ms per input": tables["cost"].set_index("detector")["ms_per_input"],
        }
    )
    notes = detection.dropna(subset="note").groupby(["detector", "note"], sort=False).size()
    return {
        "figures": images,
        "leaders": leaders.sort_values("lowest AUROC", ascending=False)
        .rename_axis("detector")
        .reset_index(),
        "tables": {
            name: table.drop(columns="experiment").dropna(axis=1, how="all")
            for name, table in tables.items()
        },
        "notes": list(notes.index),
        "accuracy": tables["attacks"]["model_accuracy"].mean(),
        "n_seeds": tables["attacks"]["seed"].nunique(),
        "parts": np.bincount(run.dataset.read("part"), minlength=5).tolist(),
        "layout": run.graphs[CLEAN].header["layout"],
        "graph": run.graphs[CLEAN].header["parameters"]["graph"],
        "libraries": run.graphs[CLEAN].header["libraries"],
    }


def _figures(run: Run, tables: Tables) -> Iterator[tuple[str, Figure]]:
    detection = tables["detection"]
    for fitted_on in ("all", "same", "others"):
        rows = detection[detection["fitted_on"].isin([fitted_on, "clean"])]
        if fitted_on == "all" or (len(run.attacks) > 1 and (rows["fitted_on"] == fitted_on).any()):
            shown = rows if fitted_on == "all" else rows[rows["attack"] != "worst-case"]
            yield f"auroc-{fitted_on}", figures.auroc_heatmap(shown)
    yield "roc", figures.roc_curves(run)
    yield "scores", figures.score_histograms(run)
    yield "examples", figures.examples(run)
    shifts, layout = tables["degree-shifts"], Layout.from_dict(run.graphs[CLEAN].header["layout"])
    yield "degree-shifts", figures.degree_shifts(shifts[shifts["seed"] == run.seed], layout)
    if len(tables["adaptive"]):
        yield "adaptive", figures.adaptive_success(tables["adaptive"])
