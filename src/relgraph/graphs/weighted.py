"""LRP-αβ through dense and convolutional layers, and the edges that it gives."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.edges import Edges, Factored, Wiring
from relgraph.graphs.rules import TINY, Rule, channels_last

EPSILON = 1e-7
_CACHE_BYTES = 8 << 20


class SplitWeight:
    """A copy of a layer's weight, with its positive and negative parts."""

    def __init__(self, weight: Tensor) -> None:
        self.whole = weight.clone()
        self.positive = channels_last(weight.clamp(min=0))
        self.negative = channels_last(weight.clamp(max=0))


@dataclass(frozen=True)
class Term:
    """Products inputs · weight of one sign, and each output's relevance per unit of them."""

    inputs: Tensor
    weight: Tensor
    scales: Tensor


class Layer(Rule, ABC):
    """A rule whose output channels are nodes."""

    wiring: Wiring

    @abstractmethod
    def wire(self, incoming: list[np.ndarray]) -> None:
        """Set `wiring`, from the nodes behind the inputs' channels."""


class Sum(Layer):
    """Shares relevance by |z| / Σ|z|. Each summand's share is an edge."""

    def wire(self, incoming: list[np.ndarray]) -> None:
        self.wiring = Wiring.of(np.stack(incoming, axis=1), self.output.shape[1])

    def summands(self) -> list[Tensor]:
        first, second = (self.call.argument(*at).read() for at in ((0, "input"), (1, "other")))
        factor = self.call.kwargs.get("alpha", 1) * (1 if self.call.name == "add" else -1)
        return [first, second if factor == 1 else second * factor]

    def share(self, relevance: Tensor) -> tuple[list[Tensor], Edges]:
        sizes = [summand.abs() + TINY for summand in self.summands()]
        per_unit = relevance / (sizes[0] + sizes[1])
        shares = [(size * per_unit).sum_to_size(size.shape) for size in sizes]
        return shares, self.edges(shares)

    def edges(self, shares: list[Tensor]) -> Edges:
        return self.wiring.arrange(torch.stack([over_positions(s) for s in shares], dim=2))


@dataclass(eq=False)
class Weighted(Layer):
    operation: Any
    """The linear or conv2d call. `weight` and `bias` include what was folded into it."""
    weight: Tensor
    bias: Tensor | None

    def share(
        self, relevance: Tensor, split: SplitWeight, alpha: float, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        """The input's relevance, if it `passes_on`, and the edges."""
        inputs = self.read_inputs()
        # The product is split, not the weight: a negative input swaps the weight's parts.
        halves = [[(inputs, split.positive)], [(inputs, split.negative)]]
        if inputs.min() < 0:
            above, below = inputs.clamp(min=0), inputs.clamp(max=0)
            halves = [
                [(above, split.positive), (below, split.negative)],
                [(above, split.negative), (below, split.positive)],
            ]
        bias = self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias
        biases = bias.clamp(min=0) + EPSILON, bias.clamp(max=0) - EPSILON
        relevance, terms = channels_last(relevance), []
        for pairs, half_bias, factor in zip(halves, biases, (alpha, 1 - alpha), strict=True):
            if factor:
                total = self.apply(*pairs[0], half_bias)
                if len(pairs) > 1:
                    total = total + self.apply(*pairs[1], None)
                scales = torch.div(relevance, total).mul_(factor)
                terms += [Term(part, weight, scales) for part, weight in pairs]
        return self.spread(terms) if passes_on else [], self.edges(terms, relevance, split)

    def read_inputs(self) -> Tensor:
        return channels_last(self.inputs[0].read()).to(self.weight.dtype)

    def spread(self, terms: list[Term]) -> list[Tensor]:
        total = terms[0].inputs * self.transpose(terms[0])
        for term in terms[1:]:
            total.addcmul_(term.inputs, self.transpose(term))
        return [total]

    @abstractmethod
    def apply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...

    @abstractmethod
    def transpose(self, term: Term) -> Tensor: ...

    @abstractmethod
    def edges(self, terms: list[Term], relevance: Tensor, split: SplitWeight) -> Edges: ...


class Dense(Weighted):
    def wire(self, incoming: list[np.ndarray]) -> None:
        (nodes,) = incoming
        # A flattened map repeats each channel's node once per position.
        changes = np.flatnonzero(np.diff(nodes)) + 1
        self._positions = int(np.gcd.reduce(np.append(changes, len(nodes))))
        self.wiring = Wiring.of(nodes[None, :: self._positions], len(self.weight))

    @property
    def is_factored(self) -> bool:
        return self._positions == 1 and self.wiring.merge is None

    def apply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(inputs, weight, bias)

    def transpose(self, term: Term) -> Tensor:
        return term.scales @ term.weight

    def edges(self, terms: list[Term], relevance: Tensor, split: SplitWeight) -> Edges:
        if self.is_factored:
            # Positive edges come from z⁺ where the output's relevance is positive, else from z⁻.
            scales = torch.where(relevance > 0, terms[0].scales, terms[-1].scales)
            return Factored(self.read_inputs(), split.whole, scales)
        total: Any = None
        for term in terms:
            inputs = term.inputs.unflatten(1, (-1, self._positions)).transpose(0, 1)
            weight = term.weight.unflatten(1, (-1, self._positions)).permute(1, 2, 0)
            sums = torch.bmm(inputs, weight)  # (channels, images, outputs)
            total = sums * term.scales if total is None else total.addcmul_(sums, term.scales)
        return self.wiring.arrange(total.permute(1, 2, 0))


class Convolution(Weighted):
    def wire(self, incoming: list[np.ndarray]) -> None:
        by_group = incoming[0].reshape(self._groups, -1)
        repeats = len(self.weight) // self._groups if self._groups > 1 else 1
        self.wiring = Wiring.of(np.repeat(by_group, repeats, axis=0), len(self.weight))

    @cached_property
    def _groups(self) -> int:
        return self.operation.argument(6, "groups", 1)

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
        below, right = self._geometry[3]
        inputs = super().read_inputs()
        return functional.pad(inputs, (0, right, 0, below)) if below or right else inputs

    def spread(self, terms: list[Term]) -> list[Tensor]:
        height, width = self.inputs[0].shape[2:]
        return [super().spread(terms)[0][:, :, :height, :width]]

    def apply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.conv2d(inputs, weight, bias, *self._geometry[:3], self._groups)

    def transpose(self, term: Term) -> Tensor:
        wanted = [True, False, False]  # the gradient for the input alone
        return torch.ops.aten.convolution_backward(
            term.scales, term.inputs, term.weight, None, *self._geometry[:3],
            False, [0, 0], self._groups, wanted,
        )[0]  # fmt: skip

    def edges(self, terms: list[Term], relevance: Tensor, split: SplitWeight) -> Edges:
        if self.weight.shape[1] == 1:  # depthwise: a channel's one edge carries all it passes on
            passed = sum(t.scales * self.apply(t.inputs, t.weight, None) for t in terms)
            return self.wiring.arrange(over_positions(passed)[:, :, None])  # type: ignore[arg-type]
        rows, columns = self._live_taps
        weights = [
            term.weight[:, :, rows, columns].permute(0, 2, 3, 1).flatten(1) for term in terms
        ]
        n_bytes = 4 * weights[0].shape[1] * (len(self.weight) + relevance[0, 0].numel())
        size = max(1, _CACHE_BYTES // n_bytes) if relevance.is_cpu else len(relevance)
        batches = (slice(start, start + size) for start in range(0, len(relevance), size))
        return self.wiring.arrange(
            torch.cat([self._channel_edges(terms, weights, b) for b in batches])
        )

    def _channel_edges(self, terms: list[Term], weights: list[Tensor], images: slice) -> Tensor:
        """The weight times each image's own weight gradient, summed over the kernel's taps."""
        patches: dict[int, Tensor] = {}
        total: Any = None
        for term, weight in zip(terms, weights, strict=True):
            if id(term.inputs) not in patches:
                patches[id(term.inputs)] = self._patches(term.inputs[images])
            scales = term.scales[images].flatten(2).unflatten(1, (self._groups, -1))
            gradient = (scales @ patches[id(term.inputs)]).flatten(1, 2)
            total = gradient.mul_(weight) if total is None else total.addcmul_(gradient, weight)
        return total.unflatten(2, (-1, self.weight.shape[1])).sum(2)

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
        grouped = windows.unflatten(3, (self._groups, -1)).permute(0, 3, 1, 2, 5, 6, 4)
        return grouped.reshape(len(inputs), self._groups, math.prod(grouped.shape[2:4]), -1)


def over_positions(values: Tensor) -> Tensor:
    return values.sum(tuple(range(2, values.ndim))) if values.ndim > 2 else values


def _pair(value: Any) -> list[int]:
    return np.broadcast_to(value, 2).tolist()
