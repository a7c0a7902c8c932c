"""How well each detector tells attacked from clean images."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.statistics.conformal import images_needed, p_values
from relgraph.detectors.statistics.ranking import auroc
from relgraph.detectors.store import CALIBRATION, FittedOn
from relgraph.evaluation.bootstrap import N_RESAMPLES, Resampling, interval
from relgraph.evaluation.runs import WORST_CASE, Case, Run
from relgraph.settings import Json

KEYS = ["experiment", "detector", "fitted_on", "attack"]
_RATES = ["auroc", "auroc_all", "tpr_at_1", "tpr_at_5", "fpr_at_5"]
_COUNTS = ["n_clean", "n_adversarial"]


def detection_by_seed(runs: Sequence[Run]) -> pd.DataFrame:
    """With each row's resampled AUROCs in the column `resampled`."""
    return pd.DataFrame([row for run in runs for row in _rows(run)])


def flagged_share(case: Case, scores: np.ndarray, rate: float) -> float:
    calibration = case.scores[CALIBRATION]
    if not len(scores) or len(calibration) < images_needed(rate):
        return np.nan
    return float(np.mean(p_values(calibration, scores) <= rate))


def over_seeds(by_seed: pd.DataFrame) -> pd.DataFrame:
    """Means over the seeds on which a row is defined. Counts are summed."""
    rows = []
    for keys, group in by_seed.groupby(KEYS, sort=False):
        defined = group[group["auroc"].notna()]
        resampled = np.mean(list(defined["resampled"]) or [np.full(N_RESAMPLES, np.nan)], axis=0)
        notes = [note for note in group["note"].unique() if note]
        if len(notes) > 1 or 0 < len(defined) < len(group):
            notes = [f"seed {row.seed}: {row.note}" for row in group.itertuples() if row.note]
        rows.append(
            dict(zip(KEYS, keys, strict=True))
            | {"auroc": defined["auroc"].mean(), **_interval(resampled)}
            | {name: group[name].mean() for name in _RATES[1:]}
            | {name: group[name].sum() for name in _COUNTS}
            | {"auroc_std": defined["auroc"].std(), "n_seeds": len(defined)}
            | {"note": ". ".join(notes), "resampled": resampled}
        )
    return pd.DataFrame(rows)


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
                bounds = interval(first.resampled - second.resampled)
                rows.append((*names, first.auroc - second.auroc, *bounds))
    keys = ["experiment", "fitted_on", "attack", "detector", "versus"]
    return pd.DataFrame(rows, columns=[*keys, "difference", "low", "high"])


def _rows(run: Run) -> Iterator[Json]:
    resampling = Resampling(len(run.correct), run.seed)
    for _, group in itertools.groupby(run.cases(), lambda case: (case.detector, case.fitted_on)):
        cases = list(group)
        for case in cases:
            sources = run.sources(case.attack)
            yield _row(run, case, case.scores.get(case.attack, np.empty(0)), sources, resampling)
        if cases[0].is_deployable and len(cases) > 1:
            worst = replace(cases[0], attack=WORST_CASE)
            yield _row(run, worst, *_weakest_scores(run, worst), resampling)


def _weakest_scores(run: Run, case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Each fooled image's lowest score: it is caught only if every attack on it is."""
    lowest = np.full(len(run.correct), np.inf)
    for attack in run.attacks:
        np.minimum.at(lowest, run.sources(attack), case.scores.get(attack, 0.0))
    sources = np.flatnonzero(np.isfinite(lowest))
    return lowest[sources], sources


def _row(
    run: Run, case: Case, positives: np.ndarray, sources: np.ndarray, resampling: Resampling
) -> Json:
    rates, resampled = dict.fromkeys(_RATES, np.nan), np.full(N_RESAMPLES, np.nan)
    notes = [case.note] if len(sources) else ["the attack fooled no test image", case.note]
    if case.scores:
        clean, correct = case.scores[CLEAN], np.flatnonzero(run.correct)
        resampled = resampling.aurocs(clean[correct], correct, positives, sources)
        rates = {
            "auroc": auroc(clean[correct], positives),
            "auroc_all": auroc(clean, positives),
            "tpr_at_1": flagged_share(case, positives, 0.01),
            "tpr_at_5": flagged_share(case, positives, 0.05),
            "fpr_at_5": flagged_share(case, clean, 0.05),
        }
        for rate in (0.05, 0.01):
            if len(case.scores[CALIBRATION]) < (needed := images_needed(rate)):
                notes.append(f"{rate:.0%} false alarms need {needed} calibration images")
                break
    keys = run.experiment, case.detector, str(case.fitted_on), case.attack
    return (
        dict(zip(KEYS, keys, strict=True))
        | {"seed": run.seed, "auroc": rates["auroc"], **_interval(resampled), **rates}
        | {"n_clean": int(run.correct.sum()), "n_adversarial": len(sources)}
        | {"note": "; ".join(filter(None, notes)), "resampled": resampled}
    )


def _interval(resampled: np.ndarray) -> dict[str, float]:
    return dict(zip(("auroc_low", "auroc_high"), interval(resampled), strict=True))
