"""Layers without weights, which merge several nodes into one. Each one's share is an edge."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.relevance.edges import Edges, Wiring
from relgraph.graphs.relevance.pooling import pooled_axes, pooled_labels
from relgraph.graphs.relevance.rules import TINY, Layer, NoRuleError, two_inputs
from relgraph.graphs.relevance.schemes import Scheme
from relgraph.graphs.tracing.placement import NO_LABEL, distinctly_numbered, numbered, with_rank
from relgraph.graphs.tracing.tape import Call, Value


class Merge(Layer):
    """Has a node for each combination of nodes that it merges."""

    @property
    def name(self) -> str:
        return f"{self.call.place}.sum".lstrip(".")

    def own_nodes(self) -> np.ndarray:
        return numbered(self.merged([value.placement.nodes for value in self.inputs]))

    def wire(self, incoming: list[np.ndarray]) -> Wiring:
        targets = self.output.placement.for_each_node(self.merged(incoming))
        return Wiring.of(targets, len(targets))

    def merged(self, incoming: list[np.ndarray]) -> np.ndarray:
        """The labels that go into each output, along a further axis."""
        aligned = (with_rank(labels, len(self.output.shape)) for labels in incoming)
        return np.stack(np.broadcast_arrays(*aligned), -1)


class Sum(Merge):
    """Of two tensors. Shares relevance by |z| / Σ|z|."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        return cls(output, two_inputs(call))

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        images = (both := self.merged(incoming)).max(-1)
        if ((both != images[..., None]) & (both != NO_LABEL)).any():
            raise NoRuleError("of different images")
        return np.asarray(images)

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        return self._as_inputs(self._shares(relevance))

    def share(
        self, relevance: Tensor, scheme: Scheme, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        shares = self._shares(relevance)
        return self._as_inputs(shares), self._edges(shares)

    def edges_of_gradient(self, gradient: Tensor, scheme: Scheme) -> Edges:
        return self._edges([summand * gradient for summand in self._summands()])

    def _summands(self) -> list[Tensor]:
        first, second = (value.read() for value in self.inputs)
        factor = self.call.kwargs.get("alpha", 1) * (1 if self.call.name == "add" else -1)
        return [first, second if factor == 1 else second * factor]

    def _shares(self, relevance: Tensor) -> list[Tensor]:
        # In this form a summand of 0 gets exactly none, which the kernels then skip.
        first, second = (summand.abs() for summand in self._summands())
        lead, half = (first - second).div_((first + second).add_(2 * TINY)), relevance / 2
        return [torch.addcmul(half, half, lead, value=sign) for sign in (1, -1)]

    def _as_inputs(self, shares: list[Tensor]) -> list[Tensor]:
        return [s.sum_to_size(v.shape) for s, v in zip(shares, self.inputs, strict=True)]

    def _edges(self, shares: list[Tensor]) -> Edges:
        return self.wiring.arrange(torch.stack(list(map(self.output.placement.totals, shares)), 2))


class Product(Sum):
    """Of two signals, as in a gated linear unit. Each gets half (Achtibat et al. 2024)."""

    @property
    def name(self) -> str:
        return f"{self.call.place}.product".lstrip(".")

    def _summands(self) -> list[Tensor]:
        return [self.inputs[0].read() * self.inputs[1].read() / 2] * 2

    def _shares(self, relevance: Tensor) -> list[Tensor]:
        return [relevance / 2] * 2


class Reduction(Merge):
    """A sum or mean over several nodes, such as the branches of a split attention."""

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        return pooled_labels(self, incoming[0])

    def own_nodes(self) -> np.ndarray:
        return distinctly_numbered(self.merged([self.inputs[0].placement.nodes]))

    def merged(self, incoming: list[np.ndarray]) -> np.ndarray:
        labels = np.broadcast_to(incoming[0], self.inputs[0].placement.nodes.shape)
        return self._in_columns(torch.tensor(labels)).numpy()

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        sizes = self.inputs[0].read().abs() + TINY
        totals = sizes.sum(self._axes, keepdim=True)
        return [sizes * (relevance.reshape(totals.shape) / totals)]

    def share(
        self, relevance: Tensor, scheme: Scheme, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        shares = self.backward(relevance, scheme)
        return shares, self._edges(shares[0])

    def edges_of_gradient(self, gradient: Tensor, scheme: Scheme) -> Edges:
        values = self.inputs[0].read()
        count = math.prod(values.shape[at] for at in self._axes) if self.call.name == "mean" else 1
        shape = [1 if at in self._axes else size for at, size in enumerate(values.shape)]
        return self._edges(values * gradient.reshape(shape) / count)

    @property
    def _axes(self) -> list[int]:
        return sorted(pooled_axes(self.call))

    def _edges(self, shares: Tensor) -> Edges:
        positions = list(set(self._axes) - self.inputs[0].placement.node_axes)
        shares = shares.sum(positions, keepdim=True) if positions else shares
        return self.wiring.arrange(self.output.placement.totals(self._in_columns(shares)))

    def _in_columns(self, values: Tensor) -> Tensor:
        """With the output's axes, and then the reduced ones as one."""
        others = [at for at in range(values.ndim) if at not in self._axes]
        shape = [1 if at in self._axes else size for at, size in enumerate(values.shape)]
        shape = shape if len(self.output.shape) == values.ndim else [shape[at] for at in others]
        return values.permute(*others, *self._axes).reshape(*shape, -1)
