"""Relevance from the logits to the input, in differentiable torch, on any device."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from relgraph.graphs.relevance.edges import Edges
from relgraph.graphs.relevance.network import Network
from relgraph.graphs.relevance.weighted import Layer, SplitWeight, Sum, Weighted
from relgraph.graphs.tracing.tape import Value


class WeightCache:
    """Keeps each layer's split weight for as long as the model's weight equals it.

    Comparing values catches edits through `.data`, which torch's version counters miss.
    """

    def __init__(self) -> None:
        self._splits: dict[int, SplitWeight] = {}

    def split(self, position: int, weight: Tensor) -> SplitWeight:
        known = self._splits.get(position)
        kind = weight.device, weight.dtype
        is_alike = known and (known.whole.device, known.whole.dtype) == kind
        if known is None or not is_alike or not torch.equal(known.whole, weight):
            known = self._splits[position] = SplitWeight(weight)
        return known


class Propagation:
    """Iterating gives each layer's edges, from the output on, so that one layer's are held."""

    def __init__(self, network: Network, alpha: float, cache: WeightCache, to_ends: bool) -> None:
        self._network, self._alpha, self._cache = network, alpha, cache
        logits = network.logits
        precision = torch.promote_types(logits.dtype, torch.float32)
        self.relevance: dict[Value, Tensor] = {network.output: logits.softmax(1, precision)}
        """Of the values not yet passed: after the last layer, with `to_ends`, of the ends."""
        self._needed = set(network.ends if to_ends else [])
        for rule in reversed(network.rules):
            if isinstance(rule, Layer) or self._needed.intersection(rule.inputs):
                self._needed.add(rule.output)

    def __iter__(self) -> Iterator[tuple[Layer, Edges]]:
        return self._walk(with_edges=True)

    def finish(self) -> None:
        """Pass the relevance on to the ends, without the cost of the weighted layers' edges."""
        deque(self._walk(with_edges=False), 0)

    def finish_through(self, nodes: Sequence[tuple[int, int]]) -> None:
        """As `finish`, for each input with only the relevance that passes one node.

        A node is given as the index of its value, and its channel.
        """
        deque(self._walk(False, nodes), 0)

    def _narrow_to(self, value: Value, row: int, channel: int) -> None:
        own = self.relevance[value][row].select(value.axis - 1, channel).clone()
        self.relevance = {held: relevance.clone() for held, relevance in self.relevance.items()}
        for relevance in self.relevance.values():
            relevance[row] = 0
        self.relevance[value][row].select(value.axis - 1, channel).copy_(own)

    def _walk(
        self, with_edges: bool, through: Sequence[tuple[int, int]] = ()
    ) -> Iterator[tuple[Layer, Edges]]:
        for position, rule in enumerate(self._network.rules):
            if rule.output not in self._needed:
                continue
            for row, (index, channel) in enumerate(through):
                if index == rule.output.index:
                    self._narrow_to(rule.output, row, channel)
            relevance = self.relevance.pop(rule.output)
            if isinstance(rule, Weighted) and not with_edges:
                split = self._cache.split(position, rule.weight)
                shares = rule.spread(rule.terms(relevance, split, self._alpha))
            elif isinstance(rule, Weighted):
                split = self._cache.split(position, rule.weight)
                passes_on = rule.inputs[0] in self._needed
                shares, edges = rule.share(relevance, split, self._alpha, passes_on)
                yield rule, edges
            elif isinstance(rule, Sum):
                shares, edges = rule.share(relevance)
                yield rule, edges
            else:
                shares = rule.backward(relevance)
            for value, share in zip(rule.inputs, shares, strict=False):
                earlier = self.relevance.get(value)
                self.relevance[value] = share if earlier is None else earlier + share
