"""The edges that two graphs share, by marking one's targets and looking up the other's."""

import numpy as np
from numpy import uint64

from relgraph.graphs.selection.cpu.compiling import kernel
from relgraph.graphs.selection.cpu.threads import over_images
from relgraph.graphs.selection.kept import Adjacency


def count_shared(first: Adjacency, second: Adjacency, n_nodes: int) -> np.ndarray:
    """For each image and source."""
    arrays = []
    for counts, target in (first, second):
        arrays += [np.ascontiguousarray(a, np.int32) for a in (counts, target.values)]
        arrays.append(target.offsets)
    shared = np.zeros(first[0].shape, np.int32)
    over_images(
        lambda *rows: _count_shared(*arrays, n_nodes, shared, *rows), len(shared), len(arrays[1])
    )
    return shared


@kernel()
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
