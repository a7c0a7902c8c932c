"""Running the kernels on one layer."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.compiled.running import in_threads
from relgraph.graphs.compiled.vectors import WIDTH
from relgraph.graphs.relevance.cpu.kernels import TILE, find_scales, share_out
from relgraph.graphs.relevance.schemes import AlphaBeta, Gamma

_PRODUCTS_PER_SLICE = 4 << 20  # fewer take no longer than waking a thread


class Packed:
    """A layer's weights in blocks, for one size of input."""

    def __init__(self, weight: Tensor, bias: Tensor, reads: np.ndarray) -> None:
        """`weight` is (outputs, taps, inputs), and `reads` (taps, output positions)."""
        self.n_outputs, _, self.n_inputs = weight.shape
        padded = _padded(_padded(weight).transpose(0, 2)).transpose(0, 2)
        blocks = padded.unflatten(2, (-1, WIDTH)).unflatten(0, (-1, WIDTH))
        self.forward = blocks.permute(0, 3, 2, 4, 1).contiguous().numpy()
        self.backward = blocks.permute(3, 0, 2, 1, 4).contiguous().numpy()
        self.bias, self.reads = _padded(bias).numpy(), np.ascontiguousarray(reads, np.int32)


class Sharing:
    """Of one batch. Inputs and relevance are (rows, positions, channels), in float32."""

    def __init__(
        self, packed: Packed, inputs: Tensor, relevance: Tensor, scheme: AlphaBeta | Gamma
    ) -> None:
        self._packed, self._inputs = packed, _padded(inputs).numpy()
        self._n_places = n_places = math.prod(relevance.shape[:2])
        self._scales = torch.empty(len(packed.forward), n_places, 2, WIDTH, dtype=torch.float32)
        numbers = (scheme.alpha, 0) if isinstance(scheme, AlphaBeta) else (0, scheme.gamma)
        layer = self._inputs, packed.forward, packed.bias, packed.reads
        arguments = *layer, _padded(relevance).numpy(), *map(float, numbers), self._scales.numpy()
        n_pieces = len(packed.forward) * math.ceil(n_places / TILE)
        in_threads(lambda *pieces: find_scales(*arguments, *pieces), n_pieces, self._n_slices)

    @property
    def positive_scales(self) -> Tensor:
        """As `Scheme.positive_scales`, with a row for each place. Both scales have one sign."""
        above, below = self._scales.permute(2, 1, 0, 3)
        return above.where(above > 0, below).flatten(1)[:, : self._packed.n_outputs]

    def share_out(self, with_edges: bool) -> tuple[Tensor, Tensor]:
        """The inputs' relevance, and if asked each row's edges, as (rows, outputs, inputs)."""
        packed, (n_rows, _, width) = self._packed, self._inputs.shape
        shares = self._scales.new_empty(self._inputs.shape)
        edges = shares.new_empty(n_rows * with_edges, len(packed.bias), width)
        layer = self._inputs, packed.backward, packed.reads, self._scales.numpy()
        at_once = max(1, TILE // packed.reads.shape[1])

        def run(start: int, stop: int) -> None:
            scratch = shares.new_empty(WIDTH, WIDTH).numpy()  # torch aligns it to a cache line
            share_out(*layer, shares.numpy(), edges.numpy(), scratch, at_once, start, stop)

        in_threads(run, len(packed.backward) * math.ceil(n_rows / at_once), self._n_slices)
        return shares[..., : packed.n_inputs], edges[:, : packed.n_outputs, : packed.n_inputs]

    @property
    def _n_slices(self) -> int:
        return self._n_places * self._packed.forward.size // _PRODUCTS_PER_SLICE


def _padded(values: Tensor) -> Tensor:
    spare = -values.shape[-1] % WIDTH
    return (functional.pad(values, (0, spare)) if spare else values).detach().contiguous()
