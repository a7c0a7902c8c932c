"""The figures of one experiment."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.statistics.conformal import threshold
from relgraph.detectors.store import CALIBRATION
from relgraph.evaluation.runs import WORST_CASE, Run
from relgraph.evaluation.summaries import RATE
from relgraph.graphs.collection import Graphs
from relgraph.graphs.layout import Layout
from relgraph.report.drawing import ATTACK_COLOUR, CLEAN_COLOUR, draw_graph, draw_image, layer_label

_WIDTH = 10


def _grid(count: int, n_columns: int, height: float) -> tuple[Figure, list[Axes]]:
    n_rows = max(1, math.ceil(count / n_columns))
    figure = Figure((_WIDTH, height * n_rows), layout="constrained")
    return figure, [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]


def _colour(index: int) -> tuple[float, float, float, float]:
    return colormaps["tab20"]((2 * index + index // 10) % 20)


def auroc_heatmap(rows: pd.DataFrame) -> Figure:
    detectors, attacks = list(rows["detector"].unique()), list(rows["attack"].unique())
    grid = rows.pivot(index="detector", columns="attack", values="auroc").loc[detectors, attacks]
    figure, (axes,) = _grid(1, 1, 0.7 + 0.36 * len(detectors))
    axes.imshow(grid.to_numpy(float), cmap="Blues", vmin=0.5, vmax=1.0, aspect="auto")
    for row in rows.itertuples():
        x, y = attacks.index(row.attack), detectors.index(row.detector)
        text = f"{row.auroc:.3f}\n{row.auroc_low:.3f}–{row.auroc_high:.3f}"
        colour = "white" if row.auroc > 0.8 else "black"
        text = "undefined" if pd.isna(row.auroc) else text
        axes.text(x, y, text, ha="center", va="center", color=colour, size=7.5)
    axes.set_xticks(range(len(attacks)), attacks)
    axes.set_yticks(range(len(detectors)), detectors)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def roc_curves(run: Run) -> Figure:
    figure, panels = _grid(len(run.attacks), 3, 2.9)
    cases = [case for case in run.deployable_cases() if case.scores and run.correct.any()]
    for axes, attack in zip(panels, run.attacks, strict=True):
        for index, case in enumerate(cases):
            sides = case.scores[CLEAN][run.correct], case.scores[attack]
            truth = np.repeat([0, 1], list(map(len, sides)))
            rates = roc_curve(truth, np.concatenate(sides))[:2] if truth.any() else np.empty((2, 0))
            axes.plot(*rates, color=_colour(index), lw=1.1, label=case.detector)
        axes.set(title=attack, xlabel="false alarms", ylabel="caught", xlim=(0, 1), ylim=(0, 1.01))
        axes.set_xscale("symlog", linthresh=0.01, linscale=0.5)
        axes.set_xticks([0, 0.01, 0.1, 1], ["0", "1%", "10%", "100%"])
    if cases:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure


def score_histograms(run: Run) -> Figure:
    cases = run.deployable_cases()
    figure, panels = _grid(len(cases), 3, 1.9)
    for axes, case in zip(panels, cases, strict=True):
        axes.set(title="\n".join([case.detector, *textwrap.wrap(case.note, 50)[:3]]), yticks=[])
        axes.spines["left"].set_visible(False)
        if not case.scores:
            axes.set_xticks([])
            continue
        attacked = np.concatenate([case.scores[attack] for attack in run.attacks])
        low, high = np.quantile(np.r_[case.scores[CLEAN], attacked], [0.003, 0.997])
        bins = np.linspace(low, high + 1e-9, 41)
        for name, scores, colour in (
            (CLEAN, case.scores[CLEAN], CLEAN_COLOUR),
            ("attacked", attacked, ATTACK_COLOUR),
        ):
            counts = np.histogram(scores.clip(low, high), bins)[0] / max(len(scores), 1)
            axes.stairs(counts, bins, fill=True, alpha=0.55, color=colour, label=name)
        if np.isfinite(limit := threshold(case.scores[CALIBRATION], RATE)):
            axes.axvline(limit, color="black", ls="--", lw=1, label="threshold for 5% false alarms")
    if labelled := [axes for axes in panels if axes.patches]:
        figure.legend(*labelled[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def examples(run: Run) -> Figure:
    """The image that most attacks fooled, beside its graphs."""
    ids = {
        name: store.read("source_id")
        for name, store in run.graphs.items()
        if name not in run.changes
    }
    candidates, counts = np.unique(np.concatenate(list(ids.values())), return_counts=True)
    rows = {
        name: np.flatnonzero(sources == candidates[counts.argmax()])[:1]
        for name, sources in ids.items()
    }
    rows = {name: row for name, row in rows.items() if len(row)}
    n_rows = math.ceil(len(rows) / 2)
    figure = Figure((_WIDTH, 1.9 * n_rows), layout="constrained")
    cells = figure.add_gridspec(n_rows, 4, width_ratios=[1, 2.4, 1, 2.4])
    for index, (name, row) in enumerate(rows.items()):
        images = run.dataset.held_out if name == CLEAN else run.adversarial[name]
        title = f"{name}: class {run.graphs[name].read('prediction', row)[0]}"
        draw_image(figure.add_subplot(cells[2 * index]), images.read("image", row)[0], title)
        if run.layout is not None:
            colour = CLEAN_COLOUR if name == CLEAN else ATTACK_COLOUR
            edges = Graphs(run.graphs[name], run.layout).edges(row[0])
            draw_graph(figure.add_subplot(cells[2 * index + 1]), edges, run.layout, colour)
    return figure


def degree_shifts(shifts: pd.DataFrame, layout: Layout) -> Figure:
    figure, (axes,) = _grid(1, 1, 3.2)
    for index, (attack, curve) in enumerate(shifts.groupby("attack", sort=False)):
        axes.plot(
            curve["layer"], curve["wasserstein"], "o-", ms=3, color=_colour(index), label=attack
        )
    layers = range(0, layout.n_measured_layers, math.ceil(layout.n_measured_layers / 14))
    axes.set_xticks(
        layers, [layer_label(layout, layer) for layer in layers], rotation=25, ha="right"
    )
    axes.set(ylabel="Wasserstein distance, mean over nodes", ylim=(0, None))
    axes.invert_xaxis()
    if len(shifts):
        figure.legend(loc="outside right center")
    return figure


def adaptive_success(rows: pd.DataFrame) -> Figure:
    figure, (axes,) = _grid(1, 1, 3.2)
    for index, (name, curve) in enumerate(rows.sort_values("eps").groupby("detector")):
        for kind, style in (("adaptive", "o-"), ("unaware", "x--")):
            label, success = f"{name}: {kind}", curve[f"{kind}_success"]
            axes.plot(curve["eps"], success, style, color=_colour(index), label=label)
    axes.set(xlabel="ε", ylabel="misclassified and unflagged", xscale="log", ylim=(-0.02, 1.02))
    axes.set_xticks(ticks := sorted(set(rows["eps"])), [f"{eps:.3g}" for eps in ticks])
    axes.minorticks_off()
    figure.legend(loc="outside right center")
    return figure


def study_figure(table: pd.DataFrame, study: str) -> Figure:
    panels = table[table["attack"] != WORST_CASE].groupby(["experiment", "detector"], sort=False)
    figure = Figure((7, 2.8 * len(panels)), layout="constrained")
    for index, (names, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, index)
        for attack, attacked in rows.groupby("attack", sort=False):
            axes.plot(attacked.groupby("variant", sort=False)["auroc"].mean(), "o-", label=attack)
        accuracy = rows.groupby("variant", sort=False)["model_accuracy"].mean()
        axes.plot(accuracy, "k--", label="model accuracy")
        axes.set(title=": ".join(names), xlabel=study, ylabel="AUROC")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
