"""Whether recent traffic still looks like the images that a guard was calibrated on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from relgraph.errors import InputError
from relgraph.guard.records import UNKNOWN, Judged

_N_DEALS, _DEALS_AT_ONCE = 20_000, 1000


@dataclass(frozen=True)
class Drift:
    """What `Guard.drift` gives."""

    drifted: bool
    """Whether `p_value` is at most the chosen rate of false warnings."""
    p_value: float
    """The least of `p_values`, times their number."""
    p_values: dict[str, float]
    """For the `scores` as a whole, for the share `flagged`, and for the mix of `classes`."""
    flagged: float
    """The share of the traffic that is flagged."""
    n_images: int
    """The distinct images with a verdict."""


def drift_of(verdicts: pd.DataFrame, calibration: Judged, threshold: float, rate: float) -> Drift:
    if not {"score", "prediction"} <= set(verdicts.columns):
        raise InputError("`verdicts` must be a table from `scan`, with `score` and `prediction`")
    recent = verdicts[["score", "prediction"]].astype(float)
    # An image that is sent again is no new evidence.
    recent = recent[np.isfinite(recent["score"])].drop_duplicates()
    if recent.empty:
        raise InputError("there are no verdicts to compare")
    scores, usual = recent["score"].to_numpy(), calibration.scores
    counts = [[(each > threshold).sum(), (each <= threshold).sum()] for each in (scores, usual)]
    p_values = {
        "scores": float(scipy.stats.ks_2samp(scores, usual).pvalue),
        "flagged": float(scipy.stats.fisher_exact(counts).pvalue),
    }
    if (calibration.predictions != UNKNOWN).all():
        p_values["classes"] = _same_mix(calibration.predictions, recent["prediction"].to_numpy(int))
    p_value = min(1.0, len(p_values) * min(p_values.values()))
    return Drift(
        p_value <= rate, p_value, p_values, float(np.mean(scores > threshold)), len(scores)
    )


def _same_mix(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's χ² against random deals of the same images, since most classes may be rare."""
    _, classes, totals = np.unique([*first, *second], return_inverse=True, return_counts=True)
    expected, rng = totals * len(first) / len(classes), np.random.default_rng(0)

    def chi_square(counts: np.ndarray) -> np.ndarray:
        return np.asarray(((counts - expected) ** 2 / expected).sum(-1))

    found = chi_square(np.bincount(classes[: len(first)], minlength=len(totals))) - 1e-9
    n_as_far = sum(
        (
            chi_square(rng.multivariate_hypergeometric(totals, len(first), _DEALS_AT_ONCE)) >= found
        ).sum()
        for _ in range(_N_DEALS // _DEALS_AT_ONCE)
    )
    return float((1 + n_as_far) / (1 + _N_DEALS))
