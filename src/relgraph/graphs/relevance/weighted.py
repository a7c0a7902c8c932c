"""Relevance through layers with weights, and the edges that it gives."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.relevance.cpu.sharing import Packed, Sharing, beats_torch
from relgraph.graphs.relevance.edges import Edges, Factored, Wiring
from relgraph.graphs.relevance.folding import folded, step_of
from relgraph.graphs.relevance.rules import Layer, NoRuleError, Rule
from relgraph.graphs.relevance.schemes import AlphaBeta, Gamma, Scheme, Term
from relgraph.graphs.relevance.weights import Weights, precision_of
from relgraph.graphs.tracing.placement import along, varying
from relgraph.graphs.tracing.tape import Call, Value

_MOST_KINDS = 64


@dataclass(eq=False)
class Weighted(Layer):
    operation: Call
    """The call with the weights. `output` is that of the last call that was folded into it."""
    weight: Tensor
    """The model's own, with a row for each output."""
    bias: Tensor | None
    followers: list[Rule] = field(default_factory=list)
    """BatchNorms and choices of outputs that are folded into the weights."""
    live: np.ndarray | None = None
    """The outputs that are nodes, if not all: the values, in a joint projection to attention."""
    axis: ClassVar[int]
    """Where torch has the channels."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        weight, bias = cls.parameters(call)
        if isinstance(weight, Value) or isinstance(bias, Value):
            raise NoRuleError("with weights that depend on the input")
        layer = cls(output, call.inputs, call, weight, bias)
        layer.check()
        return layer

    @classmethod
    def parameters(cls, call: Call) -> tuple[Any, Any]:
        return call.argument(1, "weight"), call.argument(2, "bias")

    @property
    def name(self) -> str:
        return self.operation.place or self.operation.name

    @property
    def mixes_positions(self) -> bool:
        """Whether what torch takes for channels are positions of one node, as in token mixing."""
        nodes = self.inputs[0].placement.nodes
        return nodes.size > 1 and nodes.shape[self.axis] == 1

    @property
    def is_depthwise(self) -> bool:
        """Whether each output channel reads one input channel, which no other reads."""
        return False

    def fold(self, follower: Rule) -> None:
        self.output = follower.output
        self.followers.append(follower)

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        if incoming[0].shape[self.axis] > 1:
            raise NoRuleError("over images")
        return incoming[0]

    def own_nodes(self) -> np.ndarray:
        if len(self.kinds(self.inputs[0].placement.nodes)[0]) > _MOST_KINDS:
            raise NoRuleError("that reads other nodes at every position")
        return along(self.axis, self.output.shape[self.axis], len(self.output.shape))

    def wire(self, incoming: list[np.ndarray]) -> Wiring:
        kinds, kind_at = self.kinds(incoming[0])
        n_sources = self.output.shape[self.axis] if self.live is None else len(self.live)
        if len(kinds) == 1:
            return self.wire_channels(kinds[0], n_sources)
        wiring = Wiring.of(np.hstack([self.targets(nodes) for nodes in kinds]), n_sources)
        return replace(wiring, masks=[kind_at == kind for kind in range(len(kinds))])

    def kinds(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows of the channels' nodes, and which of them each position has."""
        rows = np.moveaxis(nodes, self.axis, -1)
        kinds, at = rows.reshape(-1, rows.shape[-1]), np.zeros(1, int)
        if len(kinds) > 1:
            kinds, at = np.unique(kinds, return_inverse=True, axis=0)
        kinds = np.broadcast_to(kinds, (len(kinds), self.inputs[0].shape[self.axis]))
        return kinds, np.expand_dims(at.reshape(rows.shape[:-1]), self.axis)

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        relevance, weights = self.of_nodes(relevance), self.weights(scheme)
        if sharing := self._by_kernels(relevance, scheme, weights, forms_edges=False):
            return [self.unpacked(sharing.share_out(with_edges=False)[0])]
        return self.spread(scheme.terms(self, weights, relevance))

    def share(
        self, relevance: Tensor, scheme: Scheme, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        relevance, weights, wiring = self.of_nodes(relevance), self.weights(scheme), self.wiring
        is_plain = not wiring.masks and wiring.repeats == 1
        forms_edges = not wiring.is_factored
        if is_plain and (sharing := self._by_kernels(relevance, scheme, weights, forms_edges)):
            return self._share_by_kernels(sharing, weights, passes_on)
        terms = scheme.terms(self, weights, relevance)
        shares = self.spread(terms) if passes_on else []
        if wiring.is_factored:
            return shares, self.factored(weights, scheme.positive_scales(terms, relevance))
        if wiring.masks:
            masks = (torch.as_tensor(mask, device=relevance.device) for mask in wiring.masks)
            edges = torch.cat([self.edges([self.masked(t, m) for t in terms]) for m in masks], 2)
        elif shares and self.is_depthwise:  # a channel's one edge carries all that it passes on
            edges = shares[0].sum((2, 3))[:, :, None]
        else:
            edges = self.edges(terms)
        return shares, wiring.arrange(self.by_image(edges))

    def _share_by_kernels(
        self, sharing: Sharing, weights: Weights, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        if self.wiring.is_factored:
            shares = [self.unpacked(sharing.share_out(with_edges=False)[0])] if passes_on else []
            return shares, self.factored(weights, sharing.positive_scales)
        rows, edges = sharing.share_out(with_edges=True)
        if edges.shape[2] > (n_channels := self.weight.shape[1]):  # a whole row of taps
            edges = torch.unflatten(edges, 2, (-1, n_channels)).sum(2)
        return [self.unpacked(rows)], self.wiring.arrange(self.by_image(edges))

    def _by_kernels(
        self, relevance: Tensor, scheme: Scheme, weights: Weights, forms_edges: bool
    ) -> Sharing | None:
        """They have no gradients, and take float32 on the CPU."""
        is_usual = relevance.is_cpu and relevance.dtype == weights.whole.dtype == torch.float32
        if torch.is_grad_enabled() or not (is_usual and isinstance(scheme, AlphaBeta | Gamma)):
            return None
        if not beats_torch(scheme, forms_edges) or (packed := self.packed(weights)) is None:
            return None
        return Sharing(packed, self.packed_inputs(), self.as_rows(relevance), scheme)

    def edges_of_gradient(self, gradient: Tensor, scheme: Scheme) -> Edges:
        return self.share(gradient.to(precision_of(self.weight)), scheme, passes_on=False)[1]

    def weights(self, scheme: Scheme) -> Weights:
        """With the followers folded in, and only the live rows."""
        steps = [step_of(follower) for follower in self.followers]
        steps += [] if self.live is None else [[torch.from_numpy(self.live)]]
        bias = self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias
        sources = [self.weight, bias, *(tensor for step in steps for tensor in step)]
        return scheme.cache.get(
            self.output.index, sources, lambda *own: folded(own[0], own[1], steps)
        )

    def read_inputs(self) -> Tensor:
        return self.inputs[0].read().to(precision_of(self.weight))

    def spread(self, terms: list[Term]) -> list[Tensor]:
        total = terms[0].inputs * self.transpose(terms[0])
        for term in terms[1:]:
            total.addcmul_(term.inputs, self.transpose(term))
        return [total]

    def masked(self, term: Term, mask: Tensor) -> Term:
        return replace(term, inputs=term.inputs * mask)

    @abstractmethod
    def of_nodes(self, outputs: Tensor) -> Tensor:
        """A tensor of the output's shape, in the form that `apply` gives."""

    @abstractmethod
    def apply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...

    @abstractmethod
    def transpose(self, term: Term) -> Tensor: ...

    @abstractmethod
    def targets(self, nodes: np.ndarray) -> np.ndarray:
        """For each column of the weight, from the nodes of the input's channels."""

    @abstractmethod
    def wire_channels(self, nodes: np.ndarray, n_sources: int) -> Wiring: ...

    @abstractmethod
    def factored(self, weights: Weights, scales: Tensor) -> Factored: ...

    @abstractmethod
    def edges(self, terms: list[Term]) -> Tensor:
        """As (rows, sources, columns)."""

    @abstractmethod
    def packed(self, weights: Weights) -> Packed | None:
        """None where the kernels' lanes would be mostly empty."""

    @abstractmethod
    def packed_inputs(self) -> Tensor: ...

    @abstractmethod
    def unpacked(self, shares: Tensor) -> Tensor:
        """Undoes `packed_inputs`."""

    @abstractmethod
    def as_rows(self, values: Tensor) -> Tensor:
        """Inputs or outputs as (rows, positions, channels), where each row is of one image."""

    def by_image(self, edges: Tensor) -> Tensor:
        """From each row's."""
        return edges


@dataclass(eq=False)
class PositionMixing(Rule):
    """A weighted layer over each channel's own positions. The channels stay the nodes."""

    layer: Weighted
    normalises_or_attends = True

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        before, after = self.inputs[0].shape, self.output.shape
        if any(before[at] != after[at] for at in varying(incoming[0])):
            raise NoRuleError("that mixes positions and channels")
        return self.layer.carry(incoming)

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        return self.layer.backward(relevance, scheme)
