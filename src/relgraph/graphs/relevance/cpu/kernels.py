"""A product z gets the relevance z · s, where each output has one scale s for each sign of z.

`find_scales` takes WIDTH outputs at a time and visits only inputs that are not zero. `share_out`
takes WIDTH inputs at a time and visits only outputs with relevance, and gives edges and the inputs'
relevance from the same products. After ReLU, each skips about half the work.

Each row of `inputs` is an image or a window. At an output position, a tap reads the values
from `reads[tap, position]` on, or nothing where that is -1. Relevance is (rows, positions,
outputs), and scales (blocks, rows × positions, 2, WIDTH). Channels come in blocks of WIDTH, so
that a square of weights stays in the fastest cache while a tile of positions passes it.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64

from relgraph.graphs.compiled.running import kernel
from relgraph.graphs.compiled.vectors import (
    WIDTH,
    bits_above,
    if_negative,
    load,
    nonzero_bits,
    splat,
    split_by_sign,
    store,
)
from relgraph.graphs.relevance.schemes import EPSILON

TILE = 128
_BLOCK = WIDTH * WIDTH
_ONE = uint64(1)


@kernel()
def find_scales(
    inputs: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    reads: np.ndarray,
    n_inputs: int,
    relevance: np.ndarray,
    alpha: float,
    gamma: float,
    scales: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """For pieces `start` to `stop`, each a block of outputs at a tile of positions.

    `weights` is (output blocks, input blocks, taps, inputs, outputs). A `gamma` of 0 means αβ.
    """
    (n_rows, n_positions, n_outputs), n_read_blocks = relevance.shape, weights.shape[1]
    n_tiles, zero = -(-n_rows * n_positions // TILE), splat(0)
    flat, needs_below = inputs.reshape(-1), gamma > 0 or alpha > 1
    places, row_starts, positions = (
        np.empty(TILE, np.int64),
        np.empty(TILE, np.int64),
        np.empty(TILE, np.uint64),
    )
    for piece in range(start, stop):
        block, first, count = piece // n_tiles, piece % n_tiles * TILE, 0
        bias_above, bias_below = split_by_sign(load(bias, block * WIDTH))
        for place in range(first, min(first + TILE, n_rows * n_positions)):
            at = (block * n_rows * n_positions + place) * 2 * WIDTH
            store(scales, at, bias_above)
            store(scales, at + WIDTH, bias_below)
            places[count], positions[count] = at, place % n_positions
            row_starts[count] = place // n_positions * inputs.shape[1]
            count += nonzero_bits(load(relevance, place * n_outputs + block * WIDTH)) != 0
        for read_block in range(n_read_blocks):
            real = ~uint64(0) >> uint64(64 - min(WIDTH, n_inputs - read_block * WIDTH))
            for tap in range(len(reads)):
                weights_at = ((block * n_read_blocks + read_block) * len(reads) + tap) * _BLOCK
                for i in range(uint64(count)):
                    read = reads[tap, positions[i]]
                    if read < 0:
                        continue
                    at = row_starts[i] + read + read_block * WIDTH
                    values = load(inputs, at)
                    above, below = load(scales, places[i]), load(scales, places[i] + WIDTH)
                    up, down = bits_above(values, zero) & real, bits_above(zero, values) & real
                    while up:
                        lane, up = np.int64(trailing_zeros(up)), up & (up - _ONE)
                        value = splat(flat[uint64(at + lane)])
                        plus, minus = split_by_sign(load(weights, weights_at + lane * WIDTH))
                        above = above + value * plus
                        if needs_below:
                            below = below + value * minus
                    while down:
                        lane, down = np.int64(trailing_zeros(down)), down & (down - _ONE)
                        value = splat(flat[uint64(at + lane)])
                        plus, minus = split_by_sign(load(weights, weights_at + lane * WIDTH))
                        above, below = above + value * minus, below + value * plus
                    store(scales, places[i], above)
                    store(scales, places[i] + WIDTH, below)
        for place in range(first, min(first + TILE, n_rows * n_positions)):
            at = (block * n_rows * n_positions + place) * 2 * WIDTH
            given = load(relevance, place * n_outputs + block * WIDTH)
            above, below = _scales(given, load(scales, at), load(scales, at + WIDTH), alpha, gamma)
            store(scales, at, above)
            store(scales, at + WIDTH, below)


@kernel(inline="always")
def _scales(relevance: Any, above: Any, below: Any, alpha: float, gamma: float) -> tuple[Any, Any]:
    """From the sums of an output's positive and negative products, its bias included."""
    up, down = splat(EPSILON), splat(-EPSILON)
    if not gamma:
        return relevance * splat(alpha) / (above + up), relevance * splat(1 - alpha) / (
            below + down
        )
    output, more, once = above + below, splat(1 + gamma), splat(1)
    on_above, on_below = if_negative(output, once, more), if_negative(output, more, once)
    scale = relevance / (above * on_above + below * on_below + if_negative(output, down, up))
    return scale * on_above, scale * on_below


@kernel()
def share_out(
    inputs: np.ndarray,
    weights: np.ndarray,
    reads: np.ndarray,
    scales: np.ndarray,
    shares: np.ndarray,
    edges: np.ndarray,
    scratch: np.ndarray,
    n_rows_at_once: int,
    start: int,
    stop: int,
) -> None:
    """For pieces `start` to `stop`, each a block of inputs in a few rows.

    `weights` is (input blocks, output blocks, taps, outputs, inputs). `shares` has the inputs'
    shape, and is added to. `edges` is (rows, outputs, inputs), or empty where none are wanted.
    """
    (n_rows, row_length), (n_taps, n_positions) = inputs.shape, reads.shape
    n_groups, zero, flat = -(-n_rows // n_rows_at_once), splat(0), scales.reshape(-1)
    wants_edges = edges.size > 0
    for piece in range(start, stop):
        read_block, first = piece // n_groups, piece % n_groups * n_rows_at_once
        last = min(first + n_rows_at_once, n_rows)
        for block in range(len(scales)):
            for row in range(first, last):
                for at in range(0, _BLOCK * wants_edges, WIDTH):
                    store(scratch, at, zero)
                for tile in range(0, n_positions, TILE):
                    for tap in range(n_taps):
                        weights_at = ((read_block * len(scales) + block) * n_taps + tap) * _BLOCK
                        for position in range(tile, min(tile + TILE, n_positions)):
                            read = reads[tap, uint64(position)]
                            if read < 0:
                                continue
                            at = row * row_length + read + read_block * WIDTH
                            scales_at = (
                                ((block * n_rows + row) * n_positions + position) * 2 * WIDTH
                            )
                            values, total = load(inputs, at), load(shares, at)
                            chosen = nonzero_bits(load(scales, scales_at))
                            while chosen:
                                lane = np.int64(trailing_zeros(chosen))
                                chosen &= chosen - _ONE
                                products = values * load(weights, weights_at + lane * WIDTH)
                                above = splat(flat[uint64(scales_at + lane)])
                                below = splat(flat[uint64(scales_at + WIDTH + lane)])
                                scale = if_negative(products, below, above)
                                total = total + products * scale
                                if wants_edges:
                                    so_far = load(scratch, lane * WIDTH)
                                    store(scratch, lane * WIDTH, so_far + products * scale)
                            store(shares, at, total)
                for k in range(WIDTH * wants_edges):
                    output = (row * len(scales) + block) * WIDTH + k
                    store(
                        edges,
                        (output * len(weights) + read_block) * WIDTH,
                        load(scratch, k * WIDTH),
                    )
