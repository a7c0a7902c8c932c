"""Running the kernels on one layer."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.compiled.running import in_threads
from relgraph.graphs.compiled.vectors import WIDTH, aligned_floats
from relgraph.graphs.relevance.cpu.kernels import TILE, find_scales, share_out
from relgraph.graphs.relevance.schemes import AlphaBeta, Gamma

_HAS_WIDE_REGISTERS = WIDTH >= 64
_PRODUCTS_PER_SLICE = 4 << 20  # fewer take no longer than waking a thread


class Packed:
    """A layer's weights in blocks, for one size of input."""

    def __init__(self, weight: Tensor, bias: Tensor, reads: np.ndarray) -> None:
        """`weight` is (outputs, taps, inputs), and `reads` is as the kernels take it."""
        self.n_outputs, _, self.n_inputs = weight.shape
        padded = in_blocks(in_blocks(weight).transpose(0, 2)).transpose(0, 2)
        blocks = padded.unflatten(2, (-1, WIDTH)).unflatten(0, (-1, WIDTH))
        self.forward = blocks.permute(0, 3, 2, 4, 1).contiguous().numpy()
        self.backward = blocks.permute(3, 0, 2, 1, 4).contiguous().numpy()
        self.bias, self.reads = in_blocks(bias).numpy(), np.ascontiguousarray(reads, np.int64)


class Sharing:
    """Of one batch, in float32. A whole block can be read wherever `packed.reads` points."""

    def __init__(
        self, packed: Packed, inputs: Tensor, relevance: Tensor, scheme: AlphaBeta | Gamma
    ) -> None:
        self._packed, self._shape = packed, inputs.shape
        self._inputs = inputs.detach().contiguous().flatten(1).numpy()
        self._n_places: int = len(relevance) * relevance.shape[1]
        self._scales = _empty(len(packed.forward), self._n_places, 2, WIDTH)
        numbers = (scheme.alpha, 0) if isinstance(scheme, AlphaBeta) else (0, scheme.gamma)
        layer = self._inputs, packed.forward, packed.bias, packed.reads, packed.n_inputs
        arguments = *layer, in_blocks(relevance).numpy(), *map(float, numbers), self._scales
        n_pieces = len(packed.forward) * math.ceil(self._n_places / TILE)
        in_threads(lambda *pieces: find_scales(*arguments, *pieces), n_pieces, self._n_slices)

    @property
    def positive_scales(self) -> Tensor:
        """As `Scheme.positive_scales`, with a row for each place. Both scales have one sign."""
        both = torch.from_numpy(self._scales).transpose(0, 1)
        return (both[:, :, 0].relu() + both[:, :, 1].clamp(max=0)).flatten(1)[
            :, : self._packed.n_outputs
        ]

    def share_out(self, with_edges: bool) -> tuple[Tensor, Tensor]:
        """The inputs' relevance, and if asked each row's edges, as (rows, outputs, inputs)."""
        packed, n_rows = self._packed, len(self._inputs)
        shares = torch.from_numpy(flat := _empty(*self._inputs.shape)).zero_()
        edges = _empty(n_rows * with_edges, len(packed.bias), len(packed.backward) * WIDTH)
        arguments = self._inputs, packed.backward, packed.reads, self._scales, flat, edges
        at_once = min(
            math.ceil(n_rows / torch.get_num_threads()), math.ceil(TILE / packed.reads.shape[1])
        )
        in_threads(
            lambda *pieces: share_out(*arguments, _empty(WIDTH, WIDTH), at_once, *pieces),
            len(packed.backward) * math.ceil(n_rows / at_once),
            self._n_slices,
        )
        real = torch.from_numpy(edges[:, : packed.n_outputs, : packed.n_inputs])
        return shares.view(self._shape), real

    @property
    def _n_slices(self) -> int:
        return self._n_places * int(self._packed.forward.size) // _PRODUCTS_PER_SLICE


def beats_torch(scheme: AlphaBeta | Gamma, forms_edges: bool) -> bool:
    """With narrow registers, only where torch would need two weight gradients for each image."""
    return _HAS_WIDE_REGISTERS or (forms_edges and isinstance(scheme, AlphaBeta))


def whole_blocks(count: int) -> int:
    return count + -count % WIDTH


def in_blocks(values: Tensor) -> Tensor:
    """With the last axis padded to whole blocks."""
    spare = -values.shape[-1] % WIDTH
    return (functional.pad(values, (0, spare)) if spare else values).detach().contiguous()


def _empty(*shape: int) -> np.ndarray:
    """From numpy, which asks for huge pages. Those cost far less than torch's to touch first."""
    return np.reshape(aligned_floats(math.prod(shape)), shape)
