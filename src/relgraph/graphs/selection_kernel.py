"""Finding each image's strongest edges exactly, without forming the others.

A scan collects the edges above a threshold, in order of source and target. The threshold starts
as a guess from the previous image. It rises when too many pass, and the scan restarts lower when
too few do, so the guess changes the time taken and never the result.
"""

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint64

from relgraph.graphs.simd import SCAN_WIDTH, passing_bits

# The columns of a block table. Offsets are into the joined arrays of all its layers.
N_ROWS, N_COLUMNS, FIRST_ROW, FIRST_INPUT, FIRST_WEIGHT, FIRST_TARGET, TARGET_STEP = range(7)

_BINS = 1024
_GUESS = 0.7
_ROOM = 4  # how many candidates are held, in budgets


@njit(nogil=True, cache=True)
def _value_at_rank(values: np.ndarray, count: int, rank: int, scratch: np.ndarray) -> float:
    """The (rank + 1)-th largest of positive floats, which order as their bits do."""
    bits = values.view(np.int32)
    histogram = np.empty(_BINS, np.int32)
    while True:
        low = high = bits[0]
        for i in range(uint64(count)):
            low, high = min(low, bits[i]), max(high, bits[i])
        if low == high:
            return bits.view(np.float32)[0]
        shift = 0
        while (high - low) >> shift >= _BINS:
            shift += 1
        histogram[:] = 0
        for i in range(uint64(count)):
            histogram[uint64((bits[i] - low) >> shift)] += 1
        chosen = (high - low) >> shift
        while histogram[chosen] <= rank:
            rank -= histogram[chosen]
            chosen -= 1
        found = 0
        for i in range(uint64(count)):
            if (bits[i] - low) >> shift == chosen:
                scratch[found] = bits[i]
                found += 1
        bits, count = scratch, found


@njit(nogil=True, cache=True)
def _drop_up_to(cutoff: float, values: np.ndarray, columns: np.ndarray, ends: np.ndarray) -> int:
    kept, start = uint64(0), uint64(0)
    for row in range(len(ends)):
        stop = uint64(ends[row])
        for i in range(start, stop):
            value = values[i]
            values[kept], columns[kept] = value, columns[i]
            kept += uint64(value > cutoff)
        start, ends[row] = stop, kept
    return int(np.int64(kept))


@njit(nogil=True, cache=True, inline="always")
def _scan_row(
    inputs: np.ndarray,
    at: int,
    weights: np.ndarray,
    weight_at: int,
    width: int,
    scale: float,
    threshold: float,
    values: np.ndarray,
    columns: np.ndarray,
    count: int,
) -> int:
    if width < SCAN_WIDTH:
        for column in range(width):
            value = inputs[uint64(at + column)] * weights[uint64(weight_at + column)] * scale
            values[uint64(count)], columns[uint64(count)] = value, column
            count += value > threshold
        return count
    for start in range(0, width, SCAN_WIDTH):
        # The last stretch overlaps the one before, and drops the bits that were seen.
        first = min(start, width - SCAN_WIDTH)
        passing = passing_bits(inputs, at + first, weights, weight_at + first, scale, threshold)
        passing >>= uint64(start - first)
        while passing:
            column = start + int(np.int64(trailing_zeros(passing)))
            passing &= passing - uint64(1)
            value = inputs[uint64(at + column)] * weights[uint64(weight_at + column)] * scale
            values[uint64(count)], columns[uint64(count)] = value, column
            count += 1
    return count


@njit(nogil=True, cache=True)
def _scan(
    blocks: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    peaks: np.ndarray,
    budget: int,
    threshold: float,
    values: np.ndarray,
    columns: np.ndarray,
    ends: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, float]:
    """Collect the edges above the threshold. Give their number, and the threshold as it ended."""
    count = 0
    for block in blocks:
        at, width = block[FIRST_INPUT], block[N_COLUMNS]
        largest_input = np.abs(inputs[at : at + width]).max()
        for k in range(block[N_ROWS]):
            row = block[FIRST_ROW] + k
            if largest_input * peaks[row] * abs(scales[row]) > threshold:
                weight_at = block[FIRST_WEIGHT] + k * width
                count = _scan_row(
                    inputs, at, weights, weight_at, width, scales[row], threshold,
                    values, columns, count,
                )  # fmt: skip
            ends[row] = count
            if count > _ROOM * budget:
                threshold = _value_at_rank(values, count, budget, scratch)
                count = _drop_up_to(threshold, values, columns, ends[: row + 1])
    return count, threshold


@njit(nogil=True, cache=True)
def select_edges(
    blocks: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    peaks: np.ndarray,
    targets: np.ndarray,
    budget: int,
    first_source: int,
    out_degree: np.ndarray,
    degree: np.ndarray,
    kept_targets: np.ndarray,
    kept_values: np.ndarray,
    n_kept: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Append to the lists of images `start` to `stop` their at most `budget` strongest edges.

    `inputs`, `weights` and `scales` have a row for each image, or one for all. `peaks` bounds the
    size of each source's weights.
    """
    room = _ROOM * budget + blocks[:, N_COLUMNS].max() + 1
    values, columns = np.empty(room, np.float32), np.empty(room, np.int32)
    ends, scratch = np.empty(len(peaks), np.int64), np.empty(room, np.int32)
    cutoff = float32(0)
    for image in range(start, stop):
        own = (
            inputs[image % len(inputs)],
            weights[image % len(weights)],
            scales[image % len(scales)],
        )
        for share in (_GUESS, _GUESS / 4, 0.0):
            guess = float32(share * cutoff)
            count, reached = _scan(
                blocks, *own, peaks, budget, guess, values, columns, ends, scratch
            )
            if count > budget or reached > guess or guess == 0:
                break
        cutoff = float32(reached)
        if count > budget:
            cutoff = _value_at_rank(values, count, budget, scratch)
            count = _drop_up_to(cutoff, values, columns, ends)

        filled = n_kept[image]
        own_degree, own_targets = degree[image], kept_targets[image, filled:]
        begin = 0
        for block in blocks:
            for k in range(block[N_ROWS]):
                row, table = block[FIRST_ROW] + k, block[FIRST_TARGET] + k * block[TARGET_STEP]
                for i in range(uint64(begin), uint64(ends[row])):
                    target = targets[uint64(table + columns[i])]
                    own_targets[i] = target
                    own_degree[uint64(target)] -= 1
                out_degree[image, first_source + row] = ends[row] - begin
                own_degree[first_source + row] += ends[row] - begin
                begin = ends[row]
        own_values = kept_values[image, filled:]
        for i in range(uint64(count)):
            own_values[i] = values[i]
        n_kept[image] += count
