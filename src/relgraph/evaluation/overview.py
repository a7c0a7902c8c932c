"""The tables that people read first: a row for each detector, and detectors × attacks."""

import pandas as pd

from relgraph.detectors.protocol import DEPLOYABLE, FittedOn
from relgraph.evaluation.runs import WORST_CASE
from relgraph.evaluation.summaries import OF_CORRECT
from relgraph.settings import Json

_KEYS = ["experiment", "detector"]
_COLUMNS = [
    *("evasion", "evasion_low", "evasion_high", "worst_attack", "worst_attack_evasion"),
    *("left_out_evasion", "adaptive_evasion", "adaptive_eps", "false_alarms"),
    *("harmless_false_alarms", "worst_change", "lowest_auroc", "left_out_auroc"),
    *("certified", "certified_eps"),
]


def overview(
    detection: pd.DataFrame,
    false_alarms: pd.DataFrame,
    adaptive: pd.DataFrame,
    certified: pd.DataFrame,
) -> pd.DataFrame:
    """Within an experiment, the detector that fewest images get past comes first."""
    rows = []
    for keys, group in detection.groupby(_KEYS, sort=False):
        alarms, aware, proven = (
            t[t[_KEYS].eq(list(keys)).all(axis=1)] for t in (false_alarms, adaptive, certified)
        )
        figures = _of_attacks(group) | _of_harmless(alarms) | _of_adaptive(aware)
        figures |= {"certified": proven["certified"].mean(), "certified_eps": proven["eps"].min()}
        rows.append(dict(zip(_KEYS, keys, strict=True)) | figures)
    table = pd.DataFrame(rows, columns=_KEYS + _COLUMNS)
    table["order"] = pd.factorize(table["experiment"])[0]
    ranked = table.sort_values(["order", "evasion", "lowest_auroc"], ascending=[True, True, False])
    return ranked.drop(columns="order")


def by_attack(detection: pd.DataFrame, measure: str) -> pd.DataFrame:
    """A column for each attack, and a row for each detector as it is fitted once."""
    rows = detection[detection["fitted_on"].isin(DEPLOYABLE)]
    grid = rows.pivot(index=_KEYS, columns="attack", values=measure).rename_axis(columns=None)
    attacks = sorted(rows["attack"].unique(), key=lambda attack: attack == WORST_CASE)
    order = pd.MultiIndex.from_frame(rows[_KEYS].drop_duplicates())
    return grid.loc[order, attacks].reset_index()


def _of_attacks(rows: pd.DataFrame) -> Json:
    deployed = rows[rows["fitted_on"].isin(DEPLOYABLE)]
    # A detector that learns from no attack has every family left out.
    unseen = rows[rows["fitted_on"].isin([FittedOn.OTHER_FAMILIES, FittedOn.CLEAN])]
    worst, single = deployed.iloc[-1], deployed[deployed["attack"] != WORST_CASE]
    figures: Json = worst[["evasion", "evasion_low", "evasion_high"]].to_dict()
    if single["evasion"].max() > 0:
        figures["worst_attack"] = single.set_index("attack")["evasion"].idxmax()
    return figures | {
        "worst_attack_evasion": single["evasion"].max(),
        "left_out_evasion": unseen["evasion"].iloc[-1] if len(unseen) else None,
        "false_alarms": worst["fpr_at_5"],
        "lowest_auroc": single["auroc"].min(),
        "left_out_auroc": unseen["auroc"].min(),
    }


def _of_harmless(rows: pd.DataFrame) -> Json:
    shares = rows.filter(regex=f"^(?!clean_).*{OF_CORRECT}$").mean().dropna()
    if not len(shares):
        return {}
    change = shares.idxmax().removesuffix(OF_CORRECT)
    return {"harmless_false_alarms": shares.max(), "worst_change": change}


def _of_adaptive(rows: pd.DataFrame) -> Json:
    """By the best attacker, at the largest L∞ bound that was tried. An ε of 1 is none."""
    rows = rows[rows["norm"] == "linf"]
    shares = rows.groupby(["eps", "attack", "attacker"])["adaptive_success"].mean().dropna()
    shares = shares.groupby("eps").max()
    bounded = shares[shares.index < 1] if (shares.index < 1).any() else shares
    if not len(bounded):
        return {}
    return {"adaptive_evasion": bounded.iloc[-1], "adaptive_eps": bounded.index[-1]}
