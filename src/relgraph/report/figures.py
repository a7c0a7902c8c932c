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
from relgraph.detectors.statistics.conformal import RATE, threshold
from relgraph.detectors.store import CALIBRATION
from relgraph.evaluation.runs import WORST_CASE, Run
from relgraph.graphs.collection import Graphs
from relgraph.graphs.layout import Layout
from relgraph.report.drawing import (
    ATTACK_COLOUR,
    CLEAN_COLOUR,
    WIDTH,
    draw_graph,
    draw_image,
    layer_label,
)
from relgraph.settings import Json

_ATTACKERS = {"file": "o-", "source": "s-.", "queries": "^:"}


def _grid(count: int, n_columns: int, height: float) -> tuple[Figure, list[Axes]]:
    n_rows = max(1, math.ceil(count / n_columns))
    figure = Figure((WIDTH, height * n_rows), layout="constrained")
    return figure, [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]


def _colour(index: int) -> tuple[float, float, float, float]:
    return colormaps["tab20"]((2 * index + index // 10) % 20)


def heatmap(rows: pd.DataFrame, measure: str) -> Figure:
    """Of `evasion` or `auroc`, with its interval."""
    detectors, attacks = list(rows["detector"].unique()), list(rows["attack"].unique())
    grid = rows.pivot(index="detector", columns="attack", values=measure).loc[detectors, attacks]
    figure, (axes,) = _grid(1, 1, 1.1 + 0.36 * len(detectors))
    colours, least, digits = (
        ("Reds", 0.0, "{:.0%}") if measure == "evasion" else ("Blues", 0.5, "{:.3f}")
    )
    axes.imshow(grid.to_numpy(float), cmap=colours, vmin=least, vmax=1.0, aspect="auto")
    columns = ["attack", "detector", measure, f"{measure}_low", f"{measure}_high"]
    for attack, detector, *values in rows[columns].itertuples(index=False):
        text = "{}\n{}–{}".format(*map(digits.format, values)).replace("%–", "–")
        axes.text(
            attacks.index(attack),
            detectors.index(detector),
            "undefined" if pd.isna(values[0]) else text,
            ha="center",
            va="center",
            color="white" if values[0] > least + 0.6 * (1 - least) else "black",
            size=min(7.5, 85 / len(attacks)),
            in_layout=False,
        )
    is_crowded = max(map(len, attacks)) * len(attacks) > 110
    slant: Json = {"rotation": 30, "ha": "left", "rotation_mode": "anchor"} if is_crowded else {}
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(attacks)), attacks, **slant)
    axes.set_yticks(range(len(detectors)), detectors)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def evasion_curves(rows: pd.DataFrame, run: Run) -> Figure:
    """A panel for each attack that ran at several budgets."""
    figure, panels = _grid(len(run.series), min(3, len(run.series)), 3.4)
    for axes, names in zip(panels, run.series, strict=True):
        budgets = pd.Series({name: run.attacks[name]["eps"] for name in names}).sort_values()
        for index, (detector, of_detector) in enumerate(rows.groupby("detector", sort=False)):
            curve = of_detector.set_index("attack").loc[budgets.index]
            axes.plot(budgets, curve["evasion"], "o-", ms=3, color=_colour(index), label=detector)
            bounds = curve["evasion_low"], curve["evasion_high"]
            axes.fill_between(budgets, *bounds, color=_colour(index), alpha=0.1, lw=0)
        axes.set(title=run.attacks[names[0]]["method"], xlabel="ε", ylabel="evasion", xscale="log")
        axes.set_xticks(budgets, [f"{eps:.3g}" for eps in budgets])
        axes.set_ylim(-0.02, 1.02)
        axes.minorticks_off()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure


def roc_curves(run: Run) -> Figure:
    figure, panels = _grid(len(run.attacks), 3 if len(run.attacks) < 7 else 4, 2.7)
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
    figure = Figure((WIDTH, 1.9 * n_rows), layout="constrained")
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
    """A panel for each norm. The unaware attack is drawn once for each detector."""
    panels = rows.sort_values("eps").groupby("norm")
    figure = Figure((WIDTH, 3.2 * len(panels)), layout="constrained")
    for number, (norm, own) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, number)
        for index, (name, tried) in enumerate(own.groupby("detector")):
            colour = _colour(index)
            for attacker, curve in tried.groupby("attacker"):
                points = curve.groupby("eps")["adaptive_success"].mean()
                axes.plot(points, _ATTACKERS[attacker], color=colour, label=f"{name}: {attacker}")
            points = tried.groupby("eps")["unaware_success"].mean()
            axes.plot(points, "x--", color=colour, label=f"{name}: unaware")
        axes.set(
            xlabel=f"ε ({norm})",
            ylabel="misclassified and unflagged",
            xscale="log",
            ylim=(-0.02, 1.02),
        )
        axes.set_xticks(ticks := sorted(set(own["eps"])), [f"{eps:.3g}" for eps in ticks])
        axes.minorticks_off()
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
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


def evidence_figure(table: pd.DataFrame) -> Figure:
    labels = {
        "missed_fit": "missed inside the fit part",
        "worst_attack_evasion": "evasion by the worst attack",
        "harmless_false_alarms": "flagged after the worst change",
    }
    panels = table.groupby("experiment", sort=False)
    figure = Figure((7, 4 * len(panels)), layout="constrained")
    for index, (name, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, index)
        for column, label in labels.items():
            axes.plot(rows[column].astype(float), rows["variant"], "o", label=label)
        axes.set(title=str(name), xlabel="share", xlim=(0, None))
        axes.invert_yaxis()
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15))
    return figure
