"""W1(z, Y) = mean |z − y| between a degree and a set of degrees, without visiting the set.

The function is linear between the set's distinct values, and degrees are small integers, so a
table of few knots holds it exactly.
"""

from collections.abc import Sequence

import numpy as np
from numpy import uint64

from relgraph.graphs.compiled.running import kernel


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
    references: Sequence[dict[str, np.ndarray]],
    degrees: np.ndarray,
    classes: np.ndarray,
    nodes: np.ndarray,
) -> np.ndarray:
    """(references × inputs): Σ W1 to the input's class's set, over that class's row of `nodes`."""
    order, totals = np.argsort(classes), np.empty((len(references), len(classes)))
    by_node = np.ascontiguousarray(degrees[order].T, np.int32)
    stops = np.cumsum(np.bincount(classes))
    for total, tables in zip(totals, references, strict=True):
        columns = (tables[name] for name in ("knots", "distances", "offsets", "set_of_class"))
        total[order] = _sum(*columns, by_node, stops, np.ascontiguousarray(nodes))
    return totals


@kernel(error_model="numpy")
def _sum(
    knots: np.ndarray,
    distances: np.ndarray,
    offsets: np.ndarray,
    set_of_class: np.ndarray,
    degrees: np.ndarray,
    stops: np.ndarray,
    nodes: np.ndarray,
) -> np.ndarray:
    """`degrees` is (nodes × inputs), by class. A class's inputs search each table in step."""
    totals, below = np.zeros(degrees.shape[1]), np.empty(degrees.shape[1], np.uint64)
    for label, stop in enumerate(stops):
        start = stops[label - 1] if label else 0
        rows = range(uint64(start), uint64(stop))
        for node in range(len(degrees) if stop > start else 0):
            if not nodes[label, node]:
                continue
            cell, z = set_of_class[label] * len(degrees) + node, degrees[node]
            first, last = uint64(offsets[cell]), uint64(offsets[cell + 1] - 1)
            span = last - first
            for row in rows:
                below[row] = first
            while span > 1:
                half = span >> uint64(1)
                for row in rows:
                    below[row] += half * uint64(knots[below[row] + half] <= z[row])
                span -= half
            for row in rows:
                at, inside = below[row], min(max(z[row], knots[first]), knots[last])
                above = min(at + uint64(1), last)
                share = (inside - knots[at]) / max(knots[above] - knots[at], 1)
                rise = share * (distances[above] - distances[at])
                totals[row] += distances[at] + rise + abs(z[row] - inside)
    return totals
