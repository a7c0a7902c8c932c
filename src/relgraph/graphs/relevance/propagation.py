"""Relevance from the logits to the input, in differentiable torch, on any device."""

from collections import deque
from collections.abc import Container, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.relevance.edges import Edges
from relgraph.graphs.relevance.network import Network
from relgraph.graphs.relevance.rules import Layer, Rule
from relgraph.graphs.relevance.schemes import Scheme
from relgraph.graphs.tracing.tape import Value

Passage = tuple[int, np.ndarray]
"""A node, as the index of its value and a mask of its place there."""


class Propagation:
    """Iterating gives each layer's edges, from the output on, so that one layer's are held."""

    def __init__(self, network: Network, scheme: Scheme, to_ends: bool) -> None:
        self._network, self._scheme = network, scheme
        logits = network.logits
        precision = torch.promote_types(logits.dtype, torch.float32)
        self.relevance: dict[Value, Tensor] = {network.output: logits.softmax(1, precision)}
        """Of the values not yet passed: after the last layer, with `to_ends`, of the ends."""
        self._needed = set(network.ends if to_ends else [])
        for rule in reversed(network.rules):
            if isinstance(rule, Layer) or self._needed.intersection(rule.inputs):
                self._needed.add(rule.output)

    def __iter__(self) -> Iterator[tuple[Layer, Edges]]:
        return self._walk(set(self._network.layers))

    def finish(self, through: Sequence[Passage] = ()) -> None:
        """Pass the relevance on to the ends, without the cost of the edges.

        With `through`, each input has only the relevance that passes its own node.
        """
        deque(self._walk((), through), 0)

    def _narrow_to(self, output: Value, masks: dict[int, np.ndarray]) -> None:
        for value, relevance in self.relevance.items():
            images = value.placement.images
            passes = ~np.isin(images, list(masks))
            for image, mask in masks.items() if value is output else ():
                passes = passes | ((images == image) & mask)
            self.relevance[value] = relevance * torch.as_tensor(passes, device=relevance.device)

    def _walk(
        self, with_edges: Container[Rule], through: Sequence[Passage] = ()
    ) -> Iterator[tuple[Layer, Edges]]:
        for rule in self._network.rules:
            if rule.output not in self._needed:
                continue
            if masks := {
                i: mask for i, (at, mask) in enumerate(through) if at == rule.output.index
            }:
                self._narrow_to(rule.output, masks)
            relevance = self.relevance.pop(rule.output)
            if isinstance(rule, Layer) and rule in with_edges:
                passes_on = rule.inputs[0] in self._needed
                shares, edges = rule.share(relevance, self._scheme, passes_on)
                yield rule, edges
            else:
                shares = rule.backward(relevance, self._scheme)
            for value, share in zip(rule.inputs, shares, strict=False):
                earlier = self.relevance.get(value)
                self.relevance[value] = share if earlier is None else earlier + share
