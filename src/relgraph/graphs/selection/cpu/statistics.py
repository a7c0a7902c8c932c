"""The statistics of kept edges."""

import numpy as np
from numpy import float32, uint64

from relgraph.graphs.compiled.running import kernel, over_images
from relgraph.graphs.compiled.vectors import WIDTH, larger, load, splat, store
from relgraph.graphs.selection.kept import Adjacency
from relgraph.storage.tables import Ragged

_EDGES_PER_STEP = 1 << 17


def importance(out_degree: np.ndarray, target: Ragged, relevance: Ragged) -> np.ndarray:
    """For each node, Σ 2^(−d) over itself and the nodes with a path to it."""
    result = np.zeros(out_degree.shape, np.float32)
    out_degree, targets = np.ascontiguousarray(out_degree), target.values
    step = max(1, _EDGES_PER_STEP * len(target) // max(1, len(targets)))

    def measure(start: int, stop: int) -> None:
        for first in range(start, stop, step):
            images = slice(first, min(first + step, stop))
            edges = slice(target.offsets[images.start], target.offsets[images.stop])
            decay = np.exp2(-relevance.values[edges])
            _measure(out_degree[images], targets[edges], decay, result[images])

    over_images(measure, len(target), len(targets))
    return result


@kernel()
def _measure(
    out_degree: np.ndarray, targets: np.ndarray, decay: np.ndarray, result: np.ndarray
) -> None:
    n_nodes = out_degree.shape[1]
    starts, stops = np.empty(n_nodes, np.int64), np.empty(n_nodes, np.int64)
    sources, origins = np.empty(n_nodes + 1, np.int64), np.empty(n_nodes, np.int64)
    state, touched = np.zeros(n_nodes * WIDTH, np.float32), np.zeros(n_nodes, np.bool_)
    position = 0
    for image in range(len(out_degree)):
        totals, n_sources, n_origins = result[image], 0, 0
        for node in range(uint64(n_nodes)):
            starts[node] = position
            position += out_degree[image, node]
            stops[node], sources[uint64(n_sources)] = position, node
            n_sources += position > starts[node]
        for node in sources[:n_sources]:
            # Raw inputs come last among a node's targets, and carry no statistics.
            if targets[starts[node]] >= n_nodes:
                stops[node] = starts[node]
            while stops[node] > starts[node] and targets[stops[node] - 1] >= n_nodes:
                stops[node] -= 1
        for node in sources[:n_sources]:
            leads_further = False
            for edge in range(uint64(starts[node]), uint64(stops[node])):
                target = uint64(targets[edge])
                totals[target] = max(totals[target], float32(1))
                leads_further |= stops[target] > starts[target]
            if leads_further:
                origins[n_origins] = node
                n_origins += 1
            else:  # its only paths are its own edges
                for edge in range(uint64(starts[node]), uint64(stops[node])):
                    totals[uint64(targets[edge])] += decay[edge]
        for first in range(0, n_origins, WIDTH):
            lanes = origins[first : min(first + WIDTH, n_origins)]
            _sweep(lanes, starts, stops, targets, decay, state, touched, totals)


@kernel(fastmath={"reassoc"})
def _sweep(
    origins: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    targets: np.ndarray,
    decay: np.ndarray,
    state: np.ndarray,
    touched: np.ndarray,
    result: np.ndarray,
) -> None:
    """Add each node's 2^(−d) from the origins, one lane each. Leaves `state` and `touched` clear.

    The shortest path has the largest product of decays, and nodes are in topological order.
    """
    lane = 0
    for node in range(origins[0], len(starts)):
        is_origin = lane < len(origins) and origins[lane] == node
        if not (touched[node] or is_origin):
            continue
        row = uint64(node * WIDTH)
        total = float32(0)
        for j in range(uint64(WIDTH)):
            total += state[row + j]
        result[node] += total
        if is_origin:
            state[row + uint64(lane)] = 1
            lane += 1
        reach = load(state, node * WIDTH)
        for edge in range(uint64(starts[node]), uint64(stops[node])):
            touched[uint64(targets[edge])] = True
            at = targets[edge] * WIDTH
            store(state, at, larger(reach * splat(decay[edge]), load(state, at)))
        for j in range(uint64(WIDTH)):
            state[row + j] = 0
        touched[node] = False


def count_shared(first: Adjacency, second: Adjacency, n_nodes: int) -> np.ndarray:
    """For each image and source, by marking one graph's targets and looking up the other's."""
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
