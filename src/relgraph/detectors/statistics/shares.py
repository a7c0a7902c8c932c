"""A share of images, and how sure it is."""

from typing import Any

import numpy as np
import scipy


def share(mask: np.ndarray) -> float:
    return float(mask.mean()) if len(mask) else np.nan


def interval(count: Any, total: int) -> tuple[float, float]:
    """Clopper and Pearson's, at 95%."""
    if not total:
        return np.nan, np.nan
    low, high = scipy.stats.binomtest(int(count), total).proportion_ci()
    return float(low), float(high)
