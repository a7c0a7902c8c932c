"""Thresholds from clean images alone."""

import math
from fractions import Fraction

import numpy as np


def p_values(calibration: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(1 + the number of calibration scores ≥ s) / (n + 1). Flag an input where p ≤ the rate."""
    at_least = len(calibration) - np.searchsorted(np.sort(calibration), scores, side="left")
    return (1 + at_least) / (len(calibration) + 1)


def images_needed(rate: float) -> int:
    """With fewer calibration images, no p-value is as small as `rate`."""
    return math.ceil(1 / Fraction(str(rate))) - 1


def shortage(n_calibration: int, rate: float) -> str:
    """Why nothing can be flagged at this rate, or else empty."""
    if n_calibration >= (needed := images_needed(rate)):
        return ""
    return f"an fpr of {rate:g} needs at least {needed} calibration images, not {n_calibration}"


def threshold(calibration: np.ndarray, rate: float) -> float:
    """The score above which p ≤ `rate`."""
    rank = _rank(len(calibration), rate)
    return float(np.sort(calibration)[-rank]) if rank else math.inf


def expected_false_alarms(n_calibration: int, n_test: int, rate: float) -> tuple[float, float]:
    """The 99% beta-binomial interval for the share of `n_test` clean images that is flagged."""
    from scipy.stats import betabinom

    if not (rank := _rank(n_calibration, rate)):
        return math.nan, math.nan
    low, high = betabinom.interval(0.99, n_test, rank, n_calibration + 1 - rank)
    return low / n_test, high / n_test


def _rank(n_calibration: int, rate: float) -> int:
    return math.floor(Fraction(str(rate)) * (n_calibration + 1))
