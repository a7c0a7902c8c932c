"""The tables' columns as a reader sees them."""

import pandas as pd

from relgraph.evaluation.summaries import OF_CORRECT
from relgraph.evaluation.verdict import percent

_ATTACKS = {
    "attack": "attack",
    "family": "family",
    "method": "method",
    "eps": "ε",
    "n_correct": "images tried",
    "success_rate": "fooled",
    "l2_median": "median L2",
    "linf_max": "largest L∞",
}
_ADAPTIVE = {
    "attack": "attack",
    "detector": "detector",
    "attacker": "the attacker has",
    "norm": "norm",
    "eps": "ε",
    "fpr": "false alarms",
    "n_images": "images tried",
    "adaptive_success": "evasion",
    "adaptive_low": "at least",
    "adaptive_high": "at most",
    "certified": "certified",
    "unaware_success": "evasion by plain PGD",
    "adaptive_fooled": "misclassified",
    "note": "note",
}
_SHARES = {"success_rate", "fpr", "adaptive_success", "unaware_success", "adaptive_fooled"}
_SHARES |= {"adaptive_low", "adaptive_high", "certified"}


def attacks(rows: pd.DataFrame) -> pd.DataFrame:
    return _titled(rows, _ATTACKS)


def adaptive(rows: pd.DataFrame) -> pd.DataFrame:
    return _titled(rows, _ADAPTIVE)


def false_alarms(rows: pd.DataFrame, changes: list[str]) -> pd.DataFrame:
    """Means over the seeds: among correct predictions, and in brackets among all images."""
    means = rows.drop(columns="experiment").groupby("detector", sort=False).mean()
    table = pd.DataFrame(index=means.index)
    for name in ("clean", *changes):
        if name in means:
            pairs = means[[name + OF_CORRECT, name]].map(percent).to_numpy()
            table[name] = [f"{correct} ({every})" if every else "" for correct, every in pairs]
    if "mistakes" in means:
        table["the model's mistakes"] = means["mistakes"].map(percent)
    return table.reset_index()


def _titled(rows: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    titles = titles | ({"seed": "seed"} if rows["seed"].nunique() > 1 else {})
    table = rows[list(titles)].dropna(axis=1, how="all")
    shares = {name: table[name].map(percent) for name in _SHARES & set(table.columns)}
    return table.assign(**shares).rename(columns=titles)
