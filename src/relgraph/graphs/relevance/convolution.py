"""Relevance through a convolution, and the edges between its channels."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.compiled.vectors import WIDTH
from relgraph.graphs.relevance.cpu.sharing import Packed, in_blocks, whole_blocks
from relgraph.graphs.relevance.edges import CACHE_BYTES, Factored, Wiring, edges_by_channel
from relgraph.graphs.relevance.rules import NoRuleError
from relgraph.graphs.relevance.schemes import Term
from relgraph.graphs.relevance.weighted import Weighted
from relgraph.graphs.relevance.weights import Weights, channels_last
from relgraph.graphs.tracing.placement import varying

_FEW_CHANNELS = 16


class Convolution(Weighted):
    axis = 1

    def check(self) -> None:
        if len(self.output.shape) != 4:
            raise NoRuleError(f"on a tensor of {len(self.output.shape)} axes")
        node_axes = self.inputs[0].placement.node_axes
        if self.mixes_positions and any(self.weight.shape[at] > 1 for at in node_axes & {2, 3}):
            raise NoRuleError("that mixes positions and channels")

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        if not self.mixes_positions and varying(incoming[0]) - {0}:
            raise NoRuleError("over images")
        return super().carry(incoming)

    def targets(self, nodes: np.ndarray) -> np.ndarray:
        repeats = len(self.weight) // self._groups if self._groups > 1 else 1
        return np.repeat(nodes.reshape(self._groups, -1), repeats, axis=0)

    def wire_channels(self, nodes: np.ndarray, n_sources: int) -> Wiring:
        wiring = Wiring.of(self.targets(nodes), n_sources)
        is_plain = self._groups == 1 and wiring.merge is None and self._has_a_row_per_image
        return replace(wiring, is_factored=is_plain and self._n_positions == self._n_taps == 1)

    @property
    def is_depthwise(self) -> bool:
        return self._groups == len(self.weight) == self.inputs[0].shape[1]

    @property
    def _has_a_row_per_image(self) -> bool:
        placement = self.inputs[0].placement
        return placement.is_batch_first and self.output.shape[0] == placement.n_images

    @property
    def _n_positions(self) -> int:
        return math.prod(self.output.shape[2:])

    @property
    def _n_taps(self) -> int:
        return self._live(self.weight)[0, ..., 0].numel()

    @cached_property
    def _groups(self) -> int:
        return int(self.operation.argument(6, "groups", 1))

    @cached_property
    def _geometry(self) -> tuple[list[int], list[int], list[int], list[int]]:
        """Stride, padding and dilation, and the extra padding at the far ends that "same" adds."""
        stride, dilation = (
            _pair(self.operation.argument(*at, 1)) for at in ((3, "stride"), (5, "dilation"))
        )
        padding = self.operation.argument(4, "padding", 0)
        if padding != "same":
            return stride, _pair(0 if padding == "valid" else padding), dilation, [0, 0]
        reach = [
            step * (size - 1) for step, size in zip(dilation, self.weight.shape[2:], strict=True)
        ]
        return stride, [side // 2 for side in reach], dilation, [side % 2 for side in reach]

    def read_inputs(self) -> Tensor:
        return self._padded(channels_last(super().read_inputs()))

    def masked(self, term: Term, mask: Tensor) -> Term:
        return super().masked(term, self._padded(mask.expand(-1, -1, *self.inputs[0].shape[2:])))

    def _padded(self, maps: Tensor) -> Tensor:
        below, right = self._geometry[3]
        return functional.pad(maps, (0, right, 0, below)) if below or right else maps

    def of_nodes(self, outputs: Tensor) -> Tensor:
        return channels_last(outputs)

    def spread(self, terms: list[Term]) -> list[Tensor]:
        height, width = self.inputs[0].shape[2:]
        return [super().spread(terms)[0][:, :, :height, :width]]

    def apply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.conv2d(inputs, weight, bias, *self._geometry[:3], self._groups)

    def transpose(self, term: Term) -> Tensor:
        wanted = [True, False, False]  # the gradient for the input alone
        gradients: Sequence[Tensor] = torch.ops.aten.convolution_backward(
            term.scales, term.inputs, term.weight, None, *self._geometry[:3],
            False, [0, 0], self._groups, wanted,
        )  # fmt: skip
        return gradients[0]

    def factored(self, weights: Weights, scales: Tensor) -> Factored:
        inputs = self._patches(self.read_inputs()).flatten(1)
        weight = weights.form("live", self._outline, lambda: self._live(weights.whole).flatten(1))
        return Factored(inputs, weight, scales.flatten(1))

    def packed(self, weights: Weights) -> Packed | None:
        if self._groups > 1 or (self.weight.shape[1] < _FEW_CHANNELS and not self._reads_rows):
            return None
        pack = self._pack_rows if self._reads_rows else self._pack_taps
        return weights.form("packed", self._outline, lambda: pack(weights))

    def _pack_taps(self, weights: Weights) -> Packed:
        height, width = self.inputs[0].shape[2:]
        starts = torch.arange(height * width) * whole_blocks(self.weight.shape[1])
        reads = self._patches(self._padded(starts.view(1, 1, height, width) + 1))[0, 0].T - 1
        return Packed(self._live(weights.whole).flatten(1, 2), weights.bias, reads.numpy())

    def _pack_rows(self, weights: Weights) -> Packed:
        (down, across), _, (apart, _), _ = self._geometry
        sizes = self.weight.shape[2], *self.output.shape[2:]
        tap, y, x = np.ix_(*map(np.arange, sizes))
        width = self.inputs[0].shape[3] + sum(self._margins[:2])
        reads = ((tap * apart + y * down) * width + x * across) * self.weight.shape[1]
        weight = weights.whole.permute(0, 2, 3, 1).flatten(2)
        return Packed(weight, weights.bias, reads.reshape(sizes[0], -1))

    @property
    def _reads_rows(self) -> bool:
        """With few channels, as an image has, the kernels take a whole row of taps for one."""
        _, n_channels, _, n_columns = self.weight.shape
        return (
            n_channels < _FEW_CHANNELS
            and n_channels * n_columns <= WIDTH
            and self._geometry[2][1] == 1
        )

    @property
    def _margins(self) -> tuple[int, int, int, int]:
        """Left, right, top and bottom. The last has room for the last block to be read."""
        _, (top, left), _, (below, right) = self._geometry
        return left, left + right, top, top + below + math.ceil(WIDTH / self.inputs[0].shape[3])

    def packed_inputs(self) -> Tensor:
        maps = self.inputs[0].read().float().permute(0, 2, 3, 1)
        return functional.pad(maps, (0, 0, *self._margins)) if self._reads_rows else in_blocks(maps)

    def unpacked(self, shares: Tensor) -> Tensor:
        left, _, top, _ = self._margins if self._reads_rows else (0, 0, 0, 0)
        _, n_channels, height, width = self.inputs[0].shape
        return shares[:, top : top + height, left : left + width, :n_channels].permute(0, 3, 1, 2)

    @property
    def _outline(self) -> Hashable:
        return self.inputs[0].shape[1:], str(self._geometry)

    def as_rows(self, values: Tensor) -> Tensor:
        return values.permute(0, 2, 3, 1).flatten(1, 2)

    def by_image(self, edges: Tensor) -> Tensor:
        if self._has_a_row_per_image:
            return edges
        placement = self.inputs[0].placement  # windows are rows of their own
        images = torch.tensor(placement.images.ravel(), device=edges.device).expand(len(edges))
        return edges.new_zeros(placement.n_images, *edges.shape[1:]).index_add(0, images, edges)

    def edges(self, terms: list[Term]) -> Tensor:
        if self.weight.shape[1] == 1:  # a channel's one edge carries all that it passes on
            first, *others = (t.scales * self.apply(t.inputs, t.weight, None) for t in terms)
            return sum(others, first).sum((2, 3))[:, :, None]
        # For each edge, one way holds a value per position, and the other a value per tap.
        if self._groups == 1 and self._n_positions < self._n_taps:
            return edges_by_channel(list(map(self._by_channel, terms)))
        weights, scales = [self._live(term.weight).flatten(1) for term in terms], terms[0].scales
        n_bytes = 4 * weights[0].shape[1] * (len(self.weight) + self._n_positions)
        size = max(1, CACHE_BYTES // n_bytes) if scales.is_cpu else len(scales)
        batches = (slice(start, start + size) for start in range(0, len(scales), size))
        return torch.cat([self._channel_edges(terms, weights, b) for b in batches])

    def _by_channel(self, term: Term) -> Term:
        patches = self._patches(term.inputs)[:, 0].unflatten(2, (self._n_taps, -1))
        weight = term.weight[:, :, *self._live_taps].contiguous().flatten(2).permute(1, 2, 0)
        scales = term.scales.flatten(2).transpose(1, 2)
        return Term(patches.permute(3, 0, 1, 2).contiguous(), weight, scales)

    def _channel_edges(self, terms: list[Term], weights: list[Tensor], images: slice) -> Tensor:
        """The weight times each image's own weight gradient, summed over the kernel's taps."""
        patches: dict[int, Tensor] = {}
        total: Tensor | None = None
        for term, weight in zip(terms, weights, strict=True):
            if id(term.inputs) not in patches:
                patches[id(term.inputs)] = self._patches(term.inputs[images])
            scales = term.scales[images].flatten(2).unflatten(1, (self._groups, -1))
            gradient = (scales @ patches[id(term.inputs)]).flatten(1, 2)
            total = gradient.mul_(weight) if total is None else total.addcmul_(gradient, weight)
        assert total is not None
        return torch.unflatten(total, 2, (-1, self.weight.shape[1])).sum(2)

    def _live(self, weight: Tensor) -> Tensor:
        """(outputs, live rows, live columns, channels)."""
        return weight[:, :, *self._live_taps].permute(0, 2, 3, 1)

    @cached_property
    def _live_taps(self) -> list[slice]:
        """For each axis, without the outer taps that on a small map see only padding."""
        live = []
        for axis, (stride, padding, dilation, _) in enumerate(zip(*self._geometry, strict=True), 2):
            lowest = -((self.output.shape[axis] - 1) * stride - padding) / dilation
            highest = (self.inputs[0].shape[axis] - 1 + padding) // dilation
            live.append(slice(min(max(0, math.ceil(lowest)), highest), highest + 1))
        return live

    def _patches(self, inputs: Tensor) -> Tensor:
        """(images, groups, positions, taps × channels), with the channels innermost."""
        stride, (top, left), dilation, _ = self._geometry
        windows = functional.pad(inputs.permute(0, 2, 3, 1), (0, 0, left, left, top, top))
        for axis, taps in enumerate(self._live_taps):
            reach = dilation[axis] * (self.weight.shape[2 + axis] - 1) + 1
            windows = windows.unfold(1 + axis, reach, stride[axis])[..., :: dilation[axis]][
                ..., taps
            ]
        grouped: Tensor = windows.unflatten(3, (self._groups, -1)).permute(0, 3, 1, 2, 5, 6, 4)
        return grouped.reshape(len(inputs), self._groups, math.prod(grouped.shape[2:4]), -1)


def _pair(value: ArrayLike) -> list[int]:
    return [int(side) for side in (np.ravel(value).tolist() * 2)[:2]]
