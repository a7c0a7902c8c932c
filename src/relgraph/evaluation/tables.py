"""Writing every table of a run."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from relgraph.detectors.store import FittedOn
from relgraph.evaluation import summaries
from relgraph.evaluation.detection import detection_by_seed, differences, over_seeds
from relgraph.evaluation.formats import to_csv, to_markdown
from relgraph.evaluation.runs import WORST_CASE, Run
from relgraph.storage.atomic import write_text


def write_tables(runs: Sequence[Run], folder: Path) -> None:
    by_seed = detection_by_seed(runs)
    detection = over_seeds(by_seed)
    tables = {
        "detection": detection.drop(columns="resampled"),
        "detection-by-seed": by_seed.drop(columns="resampled"),
        "differences": differences(detection),
        "attacks": summaries.attacks(runs),
        "false-alarms": summaries.false_alarms(runs),
        "adaptive": summaries.adaptive(runs),
        "degree-shifts": summaries.degree_shifts(runs),
        "cost": summaries.cost(runs),
    }
    for name, table in tables.items():
        write_text(folder / f"{name}.csv", to_csv(table))
        write_text(folder / f"{name}.md", to_markdown(table))
    for number, run in enumerate(runs):
        write_text(folder / f"scores-{number}.csv", to_csv(summaries.scores(run)))
    write_text(folder / "summary.md", summary(detection, tables["attacks"]))


def summary(detection: pd.DataFrame, attacks: pd.DataFrame) -> str:
    """AUROC by detector and attack, for each experiment and way of fitting."""
    titles = {
        FittedOn.SAME: "fitted on the tested attack",
        FittedOn.ALL: "fitted once on all attacks",
    }
    blocks = []
    for experiment, rows in detection.groupby("experiment", sort=False):
        accuracy = attacks.loc[attacks["experiment"] == experiment, "model_accuracy"].mean()
        blocks.append(f"{experiment}: the model is {accuracy:.1%} accurate on clean images\n")
        for fitted_on, title in titles.items():
            shown = rows[rows["fitted_on"].isin([fitted_on, FittedOn.CLEAN])]
            if fitted_on is FittedOn.SAME:
                shown = shown[shown["attack"] != WORST_CASE]
            grid = shown.pivot(index="detector", columns="attack", values="auroc")
            grid = grid.loc[shown["detector"].unique(), shown["attack"].unique()]
            blocks.append(f"{experiment}: AUROC, {title}\n\n{to_markdown(grid.reset_index())}")
    if detection["auroc"].isna().any():
        blocks.append("An empty cell is undefined: its note in detection.csv says why.\n")
    return "\n".join(blocks)
