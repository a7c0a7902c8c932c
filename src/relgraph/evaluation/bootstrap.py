"""AUROC under resampling of source images, each of which brings its attacked copies along."""

import numpy as np
from scipy.special import betaincinv

N_RESAMPLES = 1000


class Resampling:
    """Every detector sees the same resamples, so differences between detectors are paired."""

    def __init__(self, n_sources: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        draws = (rng.integers(n_sources, size=n_sources) for _ in range(N_RESAMPLES))
        counts = [np.bincount(draw, minlength=n_sources).astype(np.int8) for draw in draws]
        self.counts = np.stack(counts, axis=1)
        """(sources × resamples)"""

    def aurocs(
        self,
        negatives: np.ndarray,
        negative_sources: np.ndarray,
        positives: np.ndarray,
        positive_sources: np.ndarray,
    ) -> np.ndarray:
        """One for each resample; NaN where it drew no negative or no positive."""
        order = np.argsort(negatives)
        below = np.zeros((len(negatives) + 1, N_RESAMPLES), np.int32)
        np.cumsum(self.counts[negative_sources[order]], axis=0, dtype=np.int32, out=below[1:])
        left, right = (np.searchsorted(negatives[order], positives, s) for s in ("left", "right"))
        weights = self.counts[positive_sources]
        wins = ((below[left] + below[right]) * weights).sum(0, dtype=np.int64)
        pairs = 2 * weights.sum(0, dtype=np.int64) * below[-1]
        return np.asarray(np.divide(wins, pairs, out=np.full(N_RESAMPLES, np.nan), where=pairs > 0))


def jeffreys_draws(count: int, total: int, seed: int) -> np.ndarray:
    """Plausible values of a share. Unlike resamples, they spread even where the count is 0."""
    quantiles = np.random.default_rng(seed).permutation(N_RESAMPLES) + 0.5
    return np.asarray(betaincinv(count + 0.5, total - count + 0.5, quantiles / N_RESAMPLES))


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """The central 95%."""
    defined = resampled[~np.isnan(resampled)]
    low, high = np.quantile(defined, [0.025, 0.975]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)
