"""How many edges two graphs share."""

import numpy as np
from numba import njit
from numpy import uint64

from relgraph.graphs.collection import Graphs
from relgraph.graphs.threads import over_images


def edge_overlap(first: Graphs, second: Graphs) -> np.ndarray:
    """Per input and layer of sources: twice the shared edges over both graphs' edges."""
    lists = []
    for graphs in (first, second):
        target = graphs.table.read("target")
        counts, targets = (
            np.ascontiguousarray(a, np.int32)
            for a in (graphs.table.read("out_degree"), target.values)
        )
        lists.append((counts, targets, target.offsets))
    shared = np.zeros(lists[0][0].shape, np.int32)
    n_nodes = first.layout.n_nodes
    over_images(
        lambda *rows: _count_shared(*lists[0], *lists[1], n_nodes, shared, *rows),
        len(first),
        len(lists[0][1]),
    )
    starts = first.layout.starts[: first.layout.n_measured_layers]
    both = np.add.reduceat(lists[0][0] + lists[1][0], starts, axis=1)
    return ((2 * np.add.reduceat(shared, starts, axis=1) + 1e-6) / (both + 1e-6)).astype(np.float32)


@njit(nogil=True, cache=True)
def _count_shared(
    counts: np.ndarray,
    targets: np.ndarray,
    offsets: np.ndarray,
    other_counts: np.ndarray,
    other_targets: np.ndarray,
    other_offsets: np.ndarray,
    n_nodes: int,
    shared: np.ndarray,
    start: int,
    stop: int,
) -> None:
    last_source = np.empty(n_nodes, np.int32)
    for image in range(start, stop):
        last_source[:] = -1
        at, other_at = offsets[image], other_offsets[image]
        for source in range(counts.shape[1]):
            end, other_end = at + counts[image, source], other_at + other_counts[image, source]
            for edge in range(uint64(at), uint64(end)):
                last_source[uint64(targets[edge])] = source
            found = 0
            for edge in range(uint64(other_at), uint64(other_end)):
                found += last_source[uint64(other_targets[edge])] == source
            shared[image, source], at, other_at = found, end, other_end
