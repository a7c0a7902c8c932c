"""How well each detector tells attacked from clean images."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.protocol import FittedOn
from relgraph.detectors.statistics.conformal import RATE, images_needed, p_values
from relgraph.detectors.statistics.ranking import auroc
from relgraph.detectors.store import CALIBRATION
from relgraph.evaluation.bootstrap import N_RESAMPLES, Resampling, interval, jeffreys_draws
from relgraph.evaluation.runs import WORST_CASE, Case, Run
from relgraph.settings import Json

KEYS = ["experiment", "detector", "fitted_on", "attack"]
_UNDEFINED = np.full(N_RESAMPLES, np.nan)
_ESTIMATES = ["auroc", "evasion"]
_RATES = ["auroc_all", "tpr_at_1", "tpr_at_5", "fpr_at_5", "tpr_at_5_correct"]
_COUNTS = ["n_clean", "n_adversarial", "n_attacked"]
_COLUMNS = [
    *("auroc", "auroc_low", "auroc_high", "auroc_all", "tpr_at_1", "tpr_at_5", "fpr_at_5"),
    *("n_clean", "n_adversarial", "evasion", "evasion_low", "evasion_high", "n_attacked"),
    *("tpr_at_5_correct", "family"),
]
RESAMPLED = [f"{name}_resampled" for name in _ESTIMATES]
"""The columns that hold each estimate's resamples, and are not written out."""


def detection_by_seed(runs: Sequence[Run]) -> pd.DataFrame:
    columns = [*KEYS, "seed", *_COLUMNS, "note", *RESAMPLED]
    return pd.DataFrame([_with_intervals(row) for run in runs for row in _rows(run)])[columns]


def flagged_share(calibration: np.ndarray, scores: np.ndarray, rate: float = RATE) -> float:
    if not len(scores) or len(calibration) < images_needed(rate):
        return np.nan
    return float(np.mean(p_values(calibration, scores) <= rate))


def over_seeds(by_seed: pd.DataFrame) -> pd.DataFrame:
    """Means over the seeds on which a figure is defined. Counts are summed."""
    rows = []
    for keys, group in by_seed.groupby([*KEYS, "family"], sort=False):
        row, n_seeds = dict(zip([*KEYS, "family"], keys, strict=True)), group["auroc"].count()
        row |= group[_ESTIMATES + _RATES].mean().to_dict() | group[_COUNTS].sum().to_dict()
        for name, column in zip(_ESTIMATES, RESAMPLED, strict=True):
            row[column] = np.mean(list(group[column][group[name].notna()]) or [_UNDEFINED], axis=0)
        notes = [note for note in group["note"].unique() if note]
        if len(notes) > 1 or 0 < n_seeds < len(group):
            notes = [f"seed {each.seed}: {each.note}" for each in group.itertuples() if each.note]
        row |= {"auroc_std": group["auroc"].std(), "n_seeds": n_seeds, "note": ". ".join(notes)}
        rows.append(_with_intervals(row))
    last = ["auroc_std", "n_seeds", "note", *RESAMPLED]
    return pd.DataFrame(rows)[[*KEYS, *_COLUMNS, *last]]


def differences(detection: pd.DataFrame) -> pd.DataFrame:
    """AUROC of `detector` minus that of `versus`, with an interval from the same resamples."""
    rows = []
    defined = detection[detection["auroc"].notna()]
    for (experiment, attack), group in defined.groupby(["experiment", "attack"], sort=False):
        for first, second in itertools.combinations(group.itertuples(), 2):
            kinds = {first.fitted_on, second.fitted_on}
            if len(kinds - {FittedOn.CLEAN}) <= 1:
                fitted_on = min(kinds - {FittedOn.CLEAN}, default=FittedOn.CLEAN)
                names = experiment, fitted_on, attack, first.detector, second.detector
                bounds = interval(first.auroc_resampled - second.auroc_resampled)
                rows.append((*names, first.auroc - second.auroc, *bounds))
    keys = ["experiment", "fitted_on", "attack", "detector", "versus"]
    return pd.DataFrame(rows, columns=[*keys, "difference", "low", "high"])


def _rows(run: Run) -> Iterator[Json]:
    resampling = Resampling(len(run.correct), run.seed)
    tried = {attack: run.tried(attack) for attack in run.attacks}
    for _, group in itertools.groupby(run.cases(), lambda case: (case.detector, case.fitted_on)):
        cases = list(group)
        rows = [_row(run, case, resampling) for case in cases]
        evaded = [evaded_images(run, case) for case in cases]
        for row, case, images in zip(rows, cases, evaded, strict=True):
            yield row | _evasion(images, [tried[case.attack]], run.seed)
        if len(cases) > 1 and cases[0].fitted_on is not FittedOn.SAME:
            known = [images for images in evaded if images is not None]
            by_any = np.any(known, axis=0) if len(known) == len(cases) else None
            yield _worst(rows) | _evasion(by_any, list(tried.values()), run.seed)


def evaded_images(run: Run, case: Case) -> np.ndarray | None:
    """Which clean test images have a copy that is misclassified and unflagged, if that is known."""
    if not case.scores or len(case.scores[CALIBRATION]) < images_needed(RATE):
        return None
    is_unflagged = p_values(case.scores[CALIBRATION], case.scores[case.attack]) > RATE
    return np.bincount(run.sources(case.attack)[is_unflagged], minlength=len(run.correct)) > 0


def _evasion(evaded: np.ndarray | None, samples: list[np.ndarray], seed: int) -> Json:
    """The highest share among the samples, which differ where attacks tried different images."""
    if evaded is None or not (samples := [sample for sample in samples if sample.any()]):
        return {"evasion": np.nan, "evasion_resampled": _UNDEFINED, "n_attacked": 0}
    outcomes = max((evaded[sample] for sample in samples), key=np.mean)
    resampled = jeffreys_draws(int(outcomes.sum()), len(outcomes), seed)
    return {"evasion": outcomes.mean(), "evasion_resampled": resampled, "n_attacked": len(outcomes)}


def _worst(rows: list[Json]) -> Json:
    """Each measure of detection at its worst among the attacks."""
    table = pd.DataFrame(rows)
    lowest = int(table["auroc"].fillna(np.inf).argmin())
    rates: Json = table[_RATES].min().to_dict()
    return (
        rows[lowest]
        | rates
        | {"fpr_at_5": table["fpr_at_5"].max(), "attack": WORST_CASE, "family": ""}
    )


def _row(run: Run, case: Case, resampling: Resampling) -> Json:
    rates: Json = dict.fromkeys(["auroc", *_RATES], np.nan) | {"auroc_resampled": _UNDEFINED}
    sources = run.sources(case.attack)
    notes = [case.note] if len(sources) else ["the attack fooled no test image", case.note]
    if case.scores:
        calibration, clean, positives = (case.scores[n] for n in (CALIBRATION, CLEAN, case.attack))
        correct = np.flatnonzero(run.correct)
        rates = {
            "auroc": auroc(clean[correct], positives),
            "auroc_resampled": resampling.aurocs(clean[correct], correct, positives, sources),
            "auroc_all": auroc(clean, positives),
            "tpr_at_1": flagged_share(calibration, positives, 0.01),
            "tpr_at_5": flagged_share(calibration, positives),
            "tpr_at_5_correct": flagged_share(calibration[run.correct_in_calibration], positives),
            "fpr_at_5": flagged_share(calibration, clean),
        }
        for rate in (RATE, 0.01):
            if len(calibration) < (needed := images_needed(rate)):
                notes.append(f"{rate:.0%} false alarms need {needed} calibration images")
                break
    keys = run.experiment, case.detector, str(case.fitted_on), case.attack
    return (
        dict(zip(KEYS, keys, strict=True))
        | {"family": run.attacks[case.attack]["family"], "seed": run.seed, **rates}
        | {"n_clean": int(run.correct.sum()), "n_adversarial": len(sources)}
        | {"note": "; ".join(filter(None, notes))}
    )


def _with_intervals(row: Json) -> Json:
    low, high = interval(row["evasion_resampled"])
    # No draw is ever exactly 0 or 1.
    bounds = {"evasion_low": min(low, row["evasion"]), "evasion_high": max(high, row["evasion"])}
    ends = zip(("auroc_low", "auroc_high"), interval(row["auroc_resampled"]), strict=True)
    return row | bounds | dict(ends)
