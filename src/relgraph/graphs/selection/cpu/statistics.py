"""The statistics of kept edges."""

import math

import numpy as np
from numpy import uint64

from relgraph.graphs.compiled.running import kernel, over_images
from relgraph.graphs.compiled.vectors import (
    WIDTH,
    aligned_floats,
    larger,
    load,
    splat,
    store,
    total,
)
from relgraph.storage.tables import Ragged

Adjacency = tuple[np.ndarray, Ragged]
"""Some graphs' out-degrees, and their targets."""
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
            # numpy's exp2 is vectorised only under AVX-512.
            decay = np.exp(relevance.values[edges] * -math.log(2))
            _measure(out_degree[images], targets[edges], decay, result[images])

    over_images(measure, len(target), len(targets))
    return result


@kernel()
def _measure(
    out_degree: np.ndarray, targets: np.ndarray, decay: np.ndarray, result: np.ndarray
) -> None:
    """Turns each graph's lists round, so that a node's value is gathered in registers."""
    n_nodes = out_degree.shape[1]
    starts, stops = np.empty(n_nodes + 1, np.int64), np.empty(n_nodes + 1, np.int64)
    sources, factors = np.empty(len(targets), np.uint32), np.empty(len(targets), np.float32)
    nodes, is_origin = np.empty(n_nodes + 1, np.int64), np.empty(n_nodes, np.bool_)
    state, position = aligned_floats(n_nodes * WIDTH), 0
    for image in range(len(out_degree)):
        totals, counts, n_edges = result[image], out_degree[image], out_degree[image].sum()
        own_targets, own_decay = targets[position : position + n_edges], decay[position:]
        position += n_edges
        stops[:] = 0
        for target in own_targets:  # raw inputs come last, and carry no statistics
            stops[uint64(min(target, n_nodes))] += 1
        n_used = first = 0
        for node in range(uint64(n_nodes)):
            totals[node], nodes[uint64(n_used)] = stops[node] > 0, node
            n_used += stops[node] + counts[node] > 0
            starts[node], first = first, first + stops[node]
            stops[node] = starts[node]
        last = n_edges
        for node in nodes[:n_used][::-1]:
            first, is_origin[node] = last - counts[node], False
            for edge in range(uint64(first), uint64(last)):
                target = uint64(own_targets[edge])
                if target >= n_nodes:
                    break
                sources[stops[target]], factors[stops[target]] = node * WIDTH, own_decay[edge]
                stops[target] += 1
                is_origin[node] = True
            last = first
        _sweep(nodes[:n_used], is_origin, starts, stops, sources, factors, state, totals)


@kernel()
def _sweep(
    nodes: np.ndarray,
    is_origin: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    sources: np.ndarray,
    factors: np.ndarray,
    state: np.ndarray,
    result: np.ndarray,
) -> None:
    """Add each node's 2^(−d) from the origins, WIDTH of them at a time and one in each lane.

    The shortest path has the largest product of decays, and nodes are in topological order.
    """
    first = 0
    while first < len(nodes):
        lane, next_first = 0, len(nodes)
        for at in range(first, len(nodes)):
            node, reach = uint64(nodes[at]), splat(0)
            for edge in range(uint64(starts[node]), uint64(stops[node])):
                reach = larger(load(state, sources[edge]) * splat(factors[edge]), reach)
            result[node] += total(reach)
            if is_origin[node]:
                store(state, nodes[at] * WIDTH, reach)
                if lane < WIDTH:
                    state[nodes[at] * WIDTH + lane] = 1
                elif lane == WIDTH:
                    next_first = at
                lane += 1
        for node in nodes[first:next_first]:
            if is_origin[node]:
                store(state, node * WIDTH, splat(0))
        first = next_first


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
