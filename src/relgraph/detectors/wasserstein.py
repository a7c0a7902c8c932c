"""W1(z, Y) = mean |z − y| between a degree and a set of degrees, without visiting the set.

The function is linear between the set's distinct values, and degrees are small integers, so a
table of few knots holds it exactly.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit


def tabulate(sets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The knots of every node of every set, which is (inputs × nodes)."""
    knots, distances, counts = [], [], []
    for degrees in sets:
        ordered, n = np.sort(degrees.T, axis=1).astype(np.int64), len(degrees)
        through = np.cumsum(ordered, axis=1)
        totals = ordered * (2 * np.arange(1, n + 1) - n) + through[:, -1:] - 2 * through
        is_new = np.diff(ordered, prepend=ordered[:, :1] - 1) > 0
        knots.append(ordered[is_new].astype(np.int32))
        distances.append((totals[is_new] / n).astype(np.float32))
        counts.append(is_new.sum(1))
    return {
        "knots": np.concatenate(knots),
        "distances": np.concatenate(distances),
        "offsets": np.concatenate([[0], np.cumsum(np.concatenate(counts))]),
    }


def summed_distances(
    tables: dict[str, np.ndarray], degrees: np.ndarray, sets: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """For each input, Σ W1 to its own set, over its own mask of nodes."""
    columns = (tables[name] for name in ("knots", "distances", "offsets"))
    # Inputs of one set in a row keep its table in the cache.
    return _sum(*columns, np.ascontiguousarray(degrees, np.int32), sets, nodes, np.argsort(sets))


@njit(nogil=True, cache=True)
def _sum(
    knots: np.ndarray,
    distances: np.ndarray,
    offsets: np.ndarray,
    degrees: np.ndarray,
    sets: np.ndarray,
    nodes: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    totals = np.zeros(len(degrees))
    for row in order:
        total = 0.0
        for node in range(degrees.shape[1]):
            if not nodes[row, node]:
                continue
            cell, z = sets[row] * degrees.shape[1] + node, degrees[row, node]
            at, last = offsets[cell], offsets[cell + 1] - 1
            if z <= knots[at] or z >= knots[last]:
                at = at if z <= knots[at] else last
                total += distances[at] + abs(z - knots[at])
                continue
            span = last - at
            while span > 1:
                half = span >> 1
                at += half * (knots[at + half] <= z)
                span -= half
            share = (z - knots[at]) / (knots[at + 1] - knots[at])
            total += distances[at] + share * (distances[at + 1] - distances[at])
        totals[row] = total
    return totals
