"""How a weighted layer shares each output's relevance among its products: by αβ, or by γ."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from relgraph.graphs.relevance.weights import WeightCache, Weights

EPSILON = 1e-7


@dataclass(frozen=True)
class Term:
    """An edge is the sum of inputs · weight · scales over a layer's terms."""

    inputs: Tensor
    weight: Tensor
    scales: Tensor


class Affine(Protocol):
    def read_inputs(self) -> Tensor: ...
    def apply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...


@dataclass(frozen=True)
class Scheme:
    """Takes the relevance as it is for the scale, as gradient × input does with a gradient."""

    cache: WeightCache

    def terms(self, layer: Affine, weights: Weights, relevance: Tensor) -> list[Term]:
        return [Term(layer.read_inputs(), weights.whole, relevance)]

    def positive_scales(self, terms: list[Term], relevance: Tensor) -> Tensor:
        """Those that give the positive edges from the plain products inputs · weight."""
        return relevance


@dataclass(frozen=True)
class AlphaBeta(Scheme):
    alpha: float

    def terms(self, layer: Affine, weights: Weights, relevance: Tensor) -> list[Term]:
        inputs = layer.read_inputs()
        # The product is split, not the weight: a negative input swaps the weight's parts.
        parts = [inputs.clamp(min=0), inputs.clamp(max=0)] if inputs.min() < 0 else [inputs]
        halves = [(self.alpha, 1)] + [(1 - self.alpha, -1)] * (self.alpha > 1)
        terms = []
        for factor, sign in halves:
            signs = (sign, -sign)[: len(parts)]
            own = [weights.positive if each > 0 else weights.negative for each in signs]
            bias = sign * ((sign * weights.bias).clamp(min=0) + EPSILON)
            total = layer.apply(parts[0], own[0], bias)
            if len(parts) > 1:
                total = total + layer.apply(parts[1], own[1], None)
            scales = torch.div(relevance, total).mul_(factor)
            terms += [Term(*pair, scales) for pair in zip(parts, own, strict=True)]
        return terms

    def positive_scales(self, terms: list[Term], relevance: Tensor) -> Tensor:
        # Positive edges come from z⁺ where the output's relevance is positive, else from z⁻.
        return torch.where(relevance > 0, terms[0].scales, terms[-1].scales)


@dataclass(frozen=True)
class Gamma(Scheme):
    """A product z of its output's sign s counts 1 + γ times: z + (z + s·|z|) · γ/2.

    That takes two terms for inputs of either sign, where αβ takes four.
    """

    gamma: float

    def terms(self, layer: Affine, weights: Weights, relevance: Tensor) -> list[Term]:
        outputs = layer.apply(inputs := layer.read_inputs(), weights.whole, weights.bias)
        sizes, tilt = inputs.abs(), self.gamma / (2 + self.gamma)
        slack = weights.bias.abs() + EPSILON / (self.gamma / 2)
        totals = torch.add(outputs.abs(), layer.apply(sizes, weights.absolute, slack), alpha=tilt)
        unsigned = relevance / totals
        return [
            Term(inputs, weights.whole, unsigned * (1 - 2 * (outputs < 0).to(outputs))),
            Term(sizes, weights.absolute, unsigned * tilt),
        ]

    def positive_scales(self, terms: list[Term], relevance: Tensor) -> Tensor:
        return (
            terms[0].scales
            * (1 + self.gamma * (relevance > 0).to(relevance))
            / (1 + self.gamma / 2)
        )
