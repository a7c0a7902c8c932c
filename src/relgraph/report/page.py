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
from relgraph.detectors.protocol import DEPLOYABLE, FittedOn
from relgraph.evaluation.description import TABLES, Files, RunDescription
from relgraph.evaluation.formats import format_cell
from relgraph.evaluation.runs import WORST_CASE, Run
from relgraph.evaluation.verdict import LEGEND, readable, verdict
from relgraph.report import columns, figures, mistakes
from relgraph.report.drawing import render, save_figure, styled
from relgraph.report.latex import latex_table
from relgraph.settings import Json
from relgraph.storage.atomic import write_text

_NAMES = dict.fromkeys(
    ("experiment", "detector", "attack", "family", "versus", "worst_attack", "module", "note"), str
)

_HEATMAPS = [
    *(("evasion", fitted_on) for fitted_on in (FittedOn.ALL, FittedOn.OTHER_FAMILIES)),
    *(("auroc", fitted_on) for fitted_on in (FittedOn.ALL, FittedOn.OTHER_FAMILIES, FittedOn.SAME)),
]

Tables = dict[str, pd.DataFrame]


def write_report(runs: Sequence[RunDescription], inputs: Files, page: Path, header: Json) -> None:
    """Write the figures and tables beside the page, which comes last."""
    folder, stored = page.parent, inputs["tables"][0].parent
    tables = {name: _read_table(stored / f"{name}.csv") for name in TABLES}
    for name, table in tables.items():
        write_text(folder / "latex" / f"{name}.tex", latex_table(name, table))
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
    write_text(page, template.render(experiments=experiments, header=header, legend=LEGEND))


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
    notes = (
        tables["detection"].dropna(subset="note").groupby(["detector", "note"], sort=False).size()
    )
    ranked = tables["overview"].merge(tables["cost"])
    return {
        "figures": images,
        "verdict": verdict(tables["overview"]),
        "best": tables["overview"]["detector"].iloc[0],
        "overview": readable(ranked).assign(**{"ms per input": ranked["ms_per_input"]}),
        "attacks": columns.attacks(tables["attacks"]),
        "false_alarms": columns.false_alarms(tables["false-alarms"], list(run.changes)),
        "adaptive": columns.adaptive(tables["adaptive"]),
        "notes": list(notes.index),
        "has_wsr": any("|S|" in note for _, note in notes.index),
        "accuracy": tables["attacks"]["model_accuracy"].mean(),
        "n_seeds": tables["attacks"]["seed"].nunique(),
        "parts": np.bincount(run.dataset.read("part"), minlength=5).tolist(),
        "layout": run.layout,
        "coverage": run.coverage,
        "libraries": run.graphs[CLEAN].header["libraries"],
    }


def _figures(run: Run, tables: Tables) -> Iterator[tuple[str, Figure]]:
    detection = tables["detection"]
    deployed = detection[detection["fitted_on"].isin(DEPLOYABLE)]
    for measure, fitted_on in _HEATMAPS:
        rows = detection[detection["fitted_on"].isin([fitted_on, FittedOn.CLEAN])]
        is_distinct = len(run.attacks) > 1 and (rows["fitted_on"] == fitted_on).any()
        if fitted_on is FittedOn.ALL or is_distinct:
            is_shown = (rows["attack"] != WORST_CASE) | (measure == "evasion")
            yield f"{measure}-{fitted_on}", figures.heatmap(rows[is_shown], measure)
    if run.series:
        yield "evasion-curves", figures.evasion_curves(deployed, run)
    best = tables["overview"].iloc[0]
    (case,) = (case for case in run.deployable_cases() if case.detector == best["detector"])
    for name, draw in (
        ("missed", mistakes.missed_attacks),
        ("false-alarms", mistakes.false_alarms),
    ):
        if case.scores and pd.notna(best["evasion"]) and (figure := draw(run, case)):
            yield name, figure
    yield "roc", figures.roc_curves(run)
    yield "scores", figures.score_histograms(run)
    yield "examples", figures.examples(run)
    if run.layout is not None:
        shifts = tables["degree-shifts"]
        yield "degree-shifts", figures.degree_shifts(shifts[shifts["seed"] == run.seed], run.layout)
    if len(tables["adaptive"]):
        yield "adaptive", figures.adaptive_success(tables["adaptive"])
