"""Finding each image's strongest edges exactly, without forming the others.

A scan collects the edges above a threshold, in order of source and target. The threshold starts
as a guess from earlier images. It rises when too many pass, and the scan restarts lower when
too few do, so the guess changes the time taken and never the result.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint64

from relgraph.graphs.compiled.running import kernel
from relgraph.graphs.compiled.vectors import WIDTH, bits_above, count_bits, load, splat

# The columns of a block table. Offsets are into the joined arrays of all its layers.
N_ROWS, N_COLUMNS, FIRST_ROW, FIRST_INPUT, FIRST_WEIGHT = range(5)

_COLUMN = 0xFFFFFFFF
_BINS = 1024
_GUESS = 0.7
_LEARNING = 0.25
_ROOM = 4  # how many candidates are held, in budgets


@kernel()
def _value_at_rank(values: np.ndarray, count: int, rank: int, scratch: np.ndarray) -> float:
    """The (rank + 1)-th largest of positive floats, which order as their bits do."""
    bits = values.view(np.int32)
    histogram = np.empty(_BINS, np.int32)
    while True:
        low = high = bits[0]
        for i in range(uint64(count)):
            low, high = min(low, bits[i]), max(high, bits[i])
        if low == high:
            return bits.view(np.float32)[0]  # type: ignore[no-any-return]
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


@kernel()
def _drop_up_to(cutoff: float, values: np.ndarray, places: np.ndarray, count: int) -> int:
    kept = uint64(0)
    for i in range(uint64(count)):
        value = values[i]
        values[kept], places[kept] = value, places[i]
        kept += uint64(value > cutoff)
    return int(np.int64(kept))


@kernel()
def _mark(
    block: np.ndarray,
    first: int,
    inputs: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    peaks: np.ndarray,
    threshold: float,
    space: int,
    masks: np.ndarray,
    stretches: np.ndarray,
) -> tuple[int, int]:
    """Note a bit for each passing edge, from row `first` until over `space` have passed.

    Gives the next row and the number of bits. Only masks with a bit set are kept.
    """
    at, width = block[FIRST_INPUT], block[N_COLUMNS]
    bits, largest = inputs.view(np.int32), np.int32(0)
    for i in range(uint64(at), uint64(at + width)):
        largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
    largest_input = np.int32(largest).view(np.float32)
    n_masks, n_bits = uint64(0), 0
    for k in range(first, block[N_ROWS]):
        if n_bits > space:
            return k, n_bits
        row = uint64(block[FIRST_ROW] + k)
        scale, weight_at = scales[row], block[FIRST_WEIGHT] + k * width
        if not largest_input * peaks[row] * abs(scale) > threshold:
            continue
        for start in range(0, width, WIDTH):
            passing = uint64(0)
            if width >= WIDTH:
                # The last stretch overlaps the one before, and drops the bits that were seen.
                begin = min(start, width - WIDTH)
                products = load(inputs, at + begin) * load(weights, weight_at + begin)
                passing = bits_above(products * splat(scale), splat(threshold))
                passing >>= uint64(start - begin)
            else:
                for j in range(uint64(width)):
                    value = inputs[uint64(at) + j] * weights[uint64(weight_at) + j] * scale
                    passing |= uint64(value > threshold) << j
            masks[n_masks], stretches[n_masks] = passing, k << 32 | start
            n_masks += uint64(passing != 0)
            n_bits += count_bits(passing)
    return block[N_ROWS], n_bits


@kernel()
def _collect(
    block: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    masks: np.ndarray,
    stretches: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
) -> None:
    """Fill `values` and `places` from the marks, without a branch that could be mispredicted."""
    at, weight_at, width = block[FIRST_INPUT], block[FIRST_WEIGHT], block[N_COLUMNS]
    first_row, current, passing = block[FIRST_ROW], uint64(0), masks[0]
    for i in range(uint64(len(values))):
        place = stretches[current] + np.int64(trailing_zeros(passing))
        k, column = place >> 32, place & _COLUMN
        product = inputs[uint64(at + column)] * weights[uint64(weight_at + k * width + column)]
        values[i], places[i] = product * scales[uint64(first_row + k)], place + (first_row << 32)
        passing &= passing - uint64(1)
        is_spent = uint64(passing == 0)
        passing |= masks[current + uint64(1)] * is_spent
        current += is_spent


@kernel()
def select_edges(
    blocks: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    peaks: np.ndarray,
    targets: np.ndarray,
    target_starts: np.ndarray,
    budget: int,
    first_source: int,
    usual_cutoff: np.ndarray,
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
    size of each source's weights, and `target_starts` finds its row in `targets`.
    `usual_cutoff` carries the guess from call to call.
    """
    limit = _ROOM * budget
    room = limit + blocks[:, N_COLUMNS].max() + 2
    values, scratch = np.empty(room, np.float32), np.empty(room, np.int32)
    # A place is a row in its upper half and a column in its lower.
    places, stretches = np.empty(room, np.int64), np.empty(room, np.int64)
    masks = np.empty(room, np.uint64)
    for image in range(start, stop):
        factors = (
            inputs[image % len(inputs)],
            weights[image % len(weights)],
            scales[image % len(scales)],
        )
        for share in (_GUESS, _GUESS / 4, 0.0):
            guess = threshold = float32(share * usual_cutoff[0])
            count = 0
            for block in blocks:
                row = 0
                while row < block[N_ROWS]:
                    row, found = _mark(
                        block, row, *factors, peaks, threshold, limit - count, masks, stretches
                    )
                    _collect(
                        block,
                        *factors,
                        masks,
                        stretches,
                        values[count : count + found],
                        places[count:],
                    )
                    count += found
                    if count > limit:
                        threshold = _value_at_rank(values, count, budget, scratch)
                        count = _drop_up_to(threshold, values, places, count)
            if count > budget or threshold > guess or guess == 0:
                break
        cutoff = threshold
        if count > budget:
            cutoff = _value_at_rank(values, count, budget, scratch)
            count = _drop_up_to(cutoff, values, places, count)
        usual = usual_cutoff[0]
        usual_cutoff[0] = (
            usual + (cutoff - usual) * _LEARNING if cutoff < 4 * usual < 16 * cutoff else cutoff
        )

        degrees, out_degrees = degree[image], out_degree[image, first_source:]
        new_targets = kept_targets[image, n_kept[image] :]
        new_values = kept_values[image, n_kept[image] :]
        for i in range(uint64(count)):
            source = uint64(places[i] >> 32)
            target = targets[uint64(target_starts[source] + (places[i] & _COLUMN))]
            new_targets[i], new_values[i] = target, values[i]
            degrees[uint64(target)] -= 1
            out_degrees[source] += 1
        for k in range(uint64(len(peaks))):
            degrees[uint64(first_source) + k] += out_degrees[k]
        n_kept[image] += count
