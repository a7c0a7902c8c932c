"""Thresholds from clean images alone."""

import math
from fractions import Fraction

import numpy as np
import scipy

RATE = 0.05
"""The usual rate of false alarms."""


def p_values(calibration: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(1 + the number of calibration scores ≥ s) / (n + 1). Flag an input where p ≤ the rate."""
    at_least = len(calibration) - np.searchsorted(np.sort(calibration), scores, side="left")
    return (1 + at_least) / (len(calibration) + 1)


def images_needed(rate: float) -> int:
    """With fewer calibration images, no p-value is as small as `rate`."""
    return math.ceil(1 / Fraction(str(rate))) - 1


def threshold(calibration: np.ndarray, rate: float) -> float:
    """The score above which p ≤ `rate`."""
    rank = _rank(len(calibration), rate)
    return float(np.sort(calibration)[-rank]) if rank else math.inf


def expected_false_alarms(n_calibration: int, n_test: int, rate: float) -> tuple[float, float]:
    """The 99% beta-binomial interval for the share of `n_test` clean images that is flagged."""
    if not (rank := _rank(n_calibration, rate)):
        return math.nan, math.nan
    low, high = scipy.stats.betabinom.interval(0.99, n_test, rank, n_calibration + 1 - rank)
    return low / n_test, high / n_test


def _rank(n_calibration: int, rate: float) -> int:
    return math.floor(Fraction(str(rate)) * (n_calibration + 1))
