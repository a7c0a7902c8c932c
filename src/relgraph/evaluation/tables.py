"""Writing every table of a run."""

import textwrap
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from relgraph.evaluation import summaries
from relgraph.evaluation.detection import RESAMPLED, detection_by_seed, differences, over_seeds
from relgraph.evaluation.formats import to_csv, to_markdown
from relgraph.evaluation.overview import by_attack, overview
from relgraph.evaluation.runs import Run
from relgraph.evaluation.verdict import LEGEND, readable, verdict
from relgraph.storage.atomic import write_text

_LINE = 100


def write_tables(runs: Sequence[Run], folder: Path) -> None:
    by_seed = detection_by_seed(runs)
    detection = over_seeds(by_seed)
    false_alarms, adaptive = summaries.false_alarms(runs), summaries.adaptive(runs)
    certified = summaries.certified(runs)
    tables = {
        "overview": overview(detection, false_alarms, adaptive, certified),
        "detection": detection.drop(columns=RESAMPLED),
        "detection-by-seed": by_seed.drop(columns=RESAMPLED),
        "evasion": by_attack(detection, "evasion"),
        "auroc": by_attack(detection, "auroc"),
        "differences": differences(detection),
        "attacks": summaries.attacks(runs),
        "false-alarms": false_alarms,
        "adaptive": adaptive,
        "certified": certified,
        "degree-shifts": summaries.degree_shifts(runs),
        "cost": summaries.cost(runs),
    }
    for name, table in tables.items():
        write_text(folder / f"{name}.csv", to_csv(table))
        write_text(folder / f"{name}.md", to_markdown(table))
    for number, run in enumerate(runs):
        write_text(folder / f"scores-{number}.csv", to_csv(summaries.scores(run)))
    write_text(
        folder / "summary.md", summary(tables, {run.experiment: run.coverage for run in runs})
    )


def summary(tables: Mapping[str, pd.DataFrame], coverage: Mapping[Hashable, str]) -> str:
    """What the terminal shows at the end of a run."""
    blocks, accuracies = [], tables["attacks"].groupby("experiment")["model_accuracy"].mean()
    for name, rows in tables["overview"].groupby("experiment", sort=False):
        opening = f"{name}: the model is {accuracies[name]:.1%} accurate. {verdict(rows)}"
        opening += f" {coverage[name]}"
        blocks += [f"{textwrap.fill(opening, _LINE)}\n", to_markdown(readable(rows))]
    legend = LEGEND
    if tables["overview"]["evasion"].isna().any():
        legend += " An empty cell is undefined: its note in detection.csv says why."
    return "\n".join([*blocks, f"{textwrap.fill(legend, _LINE)}\n"])
