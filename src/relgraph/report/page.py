"""The report: one self-contained page, its figures as PDF, and the tables as LaTeX."""

import base64
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.store import DEPLOYABLE, FittedOn
from relgraph.evaluation.description import TABLES, Files, RunDescription
from relgraph.evaluation.formats import format_cell, to_latex
from relgraph.evaluation.runs import WORST_CASE, Run
from relgraph.report import figures
from relgraph.report.drawing import render, save_figure, styled
from relgraph.settings import Json
from relgraph.storage.atomic import write_text

_NAMES = dict.fromkeys(("experiment", "detector", "attack", "versus", "module", "note"), str)

Tables = dict[str, pd.DataFrame]


def write_report(runs: Sequence[RunDescription], inputs: Files, page: Path, header: Json) -> None:
    """Write the figures and tables beside the page, which comes last."""
    folder, stored = page.parent, inputs["tables"][0].parent
    tables = {name: _read_table(stored / f"{name}.csv") for name in TABLES}
    for name, table in tables.items():
        write_text(folder / "latex" / f"{name}.tex", to_latex(table))
    experiments: dict[str, Json] = {}
    for description in runs:
        if (name := description.experiment) not in experiments:
            rows = {key: table[table["experiment"] == name] for key, table in tables.items()}
            experiments[name] = _describe(Run(description, inputs), rows, folder / "figures")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["cell"] = format_cell
    template = environment.from_string(
        files("relgraph.report").joinpath("page.html").read_text("utf-8")
    )
    write_text(page, template.render(experiments=experiments, header=header))


def _read_table(path: Path) -> pd.DataFrame:
    # An experiment may well be called "007" or "NA".
    return pd.read_csv(path, dtype=_NAMES, keep_default_na=False, na_values=[""])


def _describe(run: Run, tables: Tables, folder: Path) -> Json:
    images = {}
    with styled():
        for name, figure in _figures(run, tables):
            figure.draw_without_rendering()
            figure.set_layout_engine("none")  # laid out once for both formats
            save_figure(figure, folder / f"{run.experiment}-{name}.pdf")
            images[name] = base64.b64encode(render(figure, "png")).decode()
    detection = tables["detection"]
    deployed = detection[detection["fitted_on"].isin(DEPLOYABLE)]
    by_detector = deployed.groupby("detector", sort=False)
    single = deployed[deployed["attack"] != WORST_CASE]
    leaders = {
        "lowest AUROC": single.groupby("detector")["auroc"].min(),
        "caught, worst case": by_detector["tpr_at_5"].min(),
        "false alarms": by_detector["fpr_at_5"].first(),
        "ms per input": tables["cost"].set_index("detector")["ms_per_input"],
    }
    ranked = pd.DataFrame(leaders).sort_values("lowest AUROC", ascending=False)
    notes = detection.dropna(subset="note").groupby(["detector", "note"], sort=False).size()
    return {
        "figures": images,
        "leaders": ranked.rename_axis("detector").reset_index(),
        "tables": {
            name: table.drop(columns="experiment").dropna(axis=1, how="all")
            for name, table in tables.items()
        },
        "notes": list(notes.index),
        "accuracy": tables["attacks"]["model_accuracy"].mean(),
        "n_seeds": tables["attacks"]["seed"].nunique(),
        "parts": np.bincount(run.dataset.read("part"), minlength=5).tolist(),
        "layout": run.layout,
        "unsupported": run.graphs[CLEAN].header.get("unsupported"),
        "graph": run.graphs[CLEAN].header["parameters"]["graph"],
        "libraries": run.graphs[CLEAN].header["libraries"],
    }


def _figures(run: Run, tables: Tables) -> Iterator[tuple[str, Figure]]:
    detection = tables["detection"]
    for fitted_on in (FittedOn.ALL, FittedOn.SAME, FittedOn.OTHERS):
        rows = detection[detection["fitted_on"].isin([fitted_on, FittedOn.CLEAN])]
        if fitted_on is FittedOn.ALL or (
            len(run.attacks) > 1 and (rows["fitted_on"] == fitted_on).any()
        ):
            shown = rows if fitted_on is FittedOn.ALL else rows[rows["attack"] != WORST_CASE]
            yield f"auroc-{fitted_on}", figures.auroc_heatmap(shown)
    yield "roc", figures.roc_curves(run)
    yield "scores", figures.score_histograms(run)
    yield "examples", figures.examples(run)
    if run.layout is not None:
        shifts = tables["degree-shifts"]
        yield "degree-shifts", figures.degree_shifts(shifts[shifts["seed"] == run.seed], run.layout)
    if len(tables["adaptive"]):
        yield "adaptive", figures.adaptive_success(tables["adaptive"])
