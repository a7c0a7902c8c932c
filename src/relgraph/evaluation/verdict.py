"""One experiment's overview in words and in readable columns, for the terminal and the report."""

from collections.abc import Callable
from typing import Any

import pandas as pd

LEGEND = (
    "Evasion is the share of correctly classified test images that some attack leaves both "
    "misclassified and unflagged, at 5% false alarms. With the family left out, the detector has "
    "seen no relation of the tested attack. False alarms after a harmless change are those among "
    "images that are still classified correctly."
)


def verdict(overview: pd.DataFrame) -> str:
    best = next(overview.itertuples())
    if pd.isna(best.evasion):
        return "Evasion is not measured. The notes in detection.csv say why."
    which = f"The best detector is {best.detector}. " if len(overview) > 1 else ""
    sentences = [
        f"{which}Attacks that know nothing of {best.detector} get {best.evasion:.0%} of images "
        f"past it (95% interval {best.evasion_low:.0%} to {best.evasion_high:.0%})."
    ]
    if pd.notna(best.left_out_evasion) and best.left_out_evasion != best.evasion:
        sentences.append(
            f"For families that it was not fitted on, that is {best.left_out_evasion:.0%}."
        )
    sentences.append(f"It flags {best.false_alarms:.0%} of clean images.")
    if pd.notna(best.harmless_false_alarms):
        sentences.append(
            f"Under the harmless change {best.worst_change}, it flags "
            f"{best.harmless_false_alarms:.0%} of those that are still classified correctly."
        )
    if pd.notna(best.adaptive_evasion):
        sentences.append(
            f"An attacker who knows it gets {best.adaptive_evasion:.0%} past, at "
            f"ε = {best.adaptive_eps:.3g}."
        )
    else:
        sentences.append("An attacker who knows it would do better, and was not measured.")
    if pd.notna(best.certified):
        sentences.append(
            f"For {best.certified:.0%} of images, it is proven that no attack within "
            f"ε = {best.certified_eps:.3g} gets past."
        )
    return " ".join(sentences)


def readable(overview: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that nothing was measured for."""
    columns = {"detector": overview["detector"]}

    def add(title: str, name: str, remark: Callable[[Any], str] = lambda row: "") -> None:
        if overview[name].notna().any():
            remarks = [remark(row) for row in overview.itertuples()]
            pairs = zip(map(percent, overview[name]), remarks, strict=True)
            columns[title] = [f"{a} ({b})" if a and b else a for a, b in pairs]

    add(
        "evasion (95%)",
        "evasion",
        lambda r: f"{100 * r.evasion_low:.0f}–{100 * r.evasion_high:.0f}",
    )
    add("by one attack", "worst_attack_evasion", lambda r: _text(r.worst_attack))
    add("family left out", "left_out_evasion")
    add("adaptive", "adaptive_evasion", lambda r: f"ε {r.adaptive_eps:.3g}")
    add("certified", "certified", lambda r: f"ε {r.certified_eps:.3g}")
    add("false alarms", "false_alarms")
    add("after a change", "harmless_false_alarms", lambda r: _text(r.worst_change))
    return pd.DataFrame(columns | {"lowest AUROC": overview["lowest_auroc"]})


def percent(share: float) -> str:
    return "" if pd.isna(share) else f"{share:.0%}"


def _text(value: object) -> str:
    return "" if pd.isna(value) else str(value)
