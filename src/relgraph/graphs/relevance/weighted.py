"""LRP-αβ through weighted layers and sums, and the edges that it gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.relevance.edges import Edges, Factored, Wiring
from relgraph.graphs.relevance.rules import (
    TINY,
    Index,
    NoRuleError,
    Rule,
    channels_last,
    two_inputs,
)
from relgraph.graphs.tracing.tape import Call, Value

EPSILON = 1e-7
CACHE_BYTES = 8 << 20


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
    reads_inputs = True

    @property
    def is_factored(self) -> bool:
        """Whether each edge is one product, so that the edges need not be formed."""
        return False

    @abstractmethod
    def wire(self, incoming: list[np.ndarray]) -> None:
        """Set `wiring`, from the nodes behind the inputs' channels."""


class Sum(Layer):
    """Shares relevance by |z| / Σ|z|. Each summand's share is an edge."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        channels = {(v.axis, v.n_channels) for v in (output, *two_inputs(output, call))}
        if len(channels) > 1:
            raise NoRuleError
        return cls(output, call.inputs)

    def wire(self, incoming: list[np.ndarray]) -> None:
        self.wiring = Wiring.of(np.stack(incoming, axis=1), self.output.n_channels)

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
        totals = [over_positions(share, self.output.axis) for share in shares]
        return self.wiring.arrange(torch.stack(totals, dim=2))


@dataclass(eq=False)
class Weighted(Layer):
    operation: Call
    """The linear or conv2d call. `weight` and `bias` include what was folded into it."""
    weight: Tensor
    bias: Tensor | None

    @classmethod
    def node_axis(cls, call: Call, shape: tuple[int, ...]) -> int:
        """Where torch has a map's channels, and a flat tensor's features."""
        return 1

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        weight, bias = call.argument(1, "weight"), call.argument(2, "bias")
        if isinstance(weight, Value) or isinstance(bias, Value):
            raise NoRuleError("with weights that depend on the input")
        if len(output.shape) != weight.ndim:
            raise NoRuleError(f"on a tensor of {len(output.shape)} axes")
        if call.inputs[0].axis != output.axis:
            raise NoRuleError("that mixes positions in place of channels")
        bias = None if bias is None else _constant(bias)
        return cls(output, call.inputs, call, _constant(weight), bias)

    def fold(self, follower: Rule) -> None:
        """Take in a choice of outputs, or a BatchNorm."""
        self.output, call = follower.output, follower.call
        if isinstance(follower, Index):
            rows = follower.channels.to(self.weight.device)
            self.weight = self.weight[rows]
            self.bias = None if self.bias is None else self.bias[rows]
            return
        mean, variance = call.argument(1, "running_mean"), call.argument(2, "running_var")
        gain, shift = call.argument(3, "weight"), call.argument(4, "bias")
        scale = (_constant(variance) + call.argument(7, "eps", 1e-5)).rsqrt()
        scale = scale if gain is None else scale * _constant(gain)
        self.weight = self.weight * scale.reshape(-1, *[1] * (self.weight.ndim - 1))
        centred = -_constant(mean) if self.bias is None else self.bias - _constant(mean)
        self.bias = centred * scale + (0 if shift is None else _constant(shift))

    def share(
        self, relevance: Tensor, split: SplitWeight, alpha: float, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        """The input's relevance, if it `passes_on`, and the edges."""
        terms = self.terms(relevance := channels_last(relevance), split, alpha)
        return self.spread(terms) if passes_on else [], self.edges(terms, relevance, split)

    def terms(self, relevance: Tensor, split: SplitWeight, alpha: float) -> list[Term]:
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
        return terms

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
            return factored(self.read_inputs(), split.whole, terms, relevance)
        by_channel = [
            Term(
                term.inputs.unflatten(1, (-1, 1, self._positions)).transpose(0, 1),
                term.weight.unflatten(1, (-1, self._positions)).permute(1, 2, 0),
                term.scales[:, None],
            )
            for term in terms
        ]
        return self.wiring.arrange(edges_by_channel(by_channel))


def factored(inputs: Tensor, weight: Tensor, terms: list[Term], relevance: Tensor) -> Factored:
    # Positive edges come from z⁺ where the output's relevance is positive, else from z⁻.
    scales = torch.where(relevance > 0, terms[0].scales, terms[-1].scales)
    return Factored(inputs, weight, scales.flatten(1))


def edges_by_channel(terms: list[Term]) -> Tensor:
    """From each input channel's own contribution to the outputs, a few channels at a time.

    Inputs are (channels, images, positions, taps), weights (channels, taps, outputs) and scales
    (images, positions, outputs).
    """
    scales, parts = terms[0].scales, []
    size = max(1, CACHE_BYTES // 8 // scales.nbytes) if scales.is_cpu else len(terms[0].inputs)
    for start in range(0, len(terms[0].inputs), size):
        total: Tensor | None = None
        for term in terms:
            inputs, weight = term.inputs[start : start + size], term.weight[start : start + size]
            sums = torch.bmm(inputs.flatten(1, 2), weight).unflatten(1, scales.shape[:2])
            total = sums.mul_(term.scales) if total is None else total.addcmul_(sums, term.scales)
        assert total is not None
        parts.append(total.sum(2) if total.shape[2] > 1 else total[:, :, 0])
    return torch.cat(parts).permute(1, 2, 0)


def over_positions(values: Tensor, axis: int) -> Tensor:
    """Sums as (images × channels), with the channels on `axis`."""
    positions = [at for at in range(1, values.ndim) if at != axis]
    return values.sum(positions) if positions else values


def _constant(parameter: Tensor) -> Tensor:
    return parameter.detach().to(torch.promote_types(parameter.dtype, torch.float32))
