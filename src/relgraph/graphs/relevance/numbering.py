"""The numbers of a graph's nodes, and which of them each layer's edges join."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relgraph.graphs.layout import Layout
from relgraph.graphs.relevance.edges import Wiring
from relgraph.graphs.relevance.rules import Layer, Rule
from relgraph.graphs.relevance.weighted import Weighted
from relgraph.graphs.tracing.placement import NO_LABEL, Placement, along, numbered
from relgraph.graphs.tracing.tape import Value


class Numbering:
    """From the classes towards the input. Values are known by their index."""

    def __init__(self, rules: Sequence[Rule], ends: Sequence[Value]) -> None:
        layers = [rule for rule in rules if isinstance(rule, Layer)]
        owned = {layer.output: _layer_nodes(layer) for layer in layers}
        owned |= {end: _end_nodes(end) for end in ends}
        sizes = [int(nodes.max()) + 1 for nodes in owned.values()]
        self.placements: dict[int, Placement] = {}
        self.wirings: dict[int, Wiring] = {}
        for (value, nodes), start in zip(owned.items(), np.cumsum([0, *sizes]), strict=False):
            self._place(value, np.where(nodes == NO_LABEL, NO_LABEL, nodes + start))
        for rule in reversed(rules):
            incoming = [self.placements[value.index].nodes for value in rule.inputs]
            if isinstance(rule, Layer):
                self.wirings[rule.output.index] = rule.wire(incoming)
            else:
                self._place(rule.output, rule.carry(incoming))
        names = [layer.name for layer in layers]
        names += ["input" if value.raw else "features" for value in ends]
        outer_targets = np.unique(self.wirings[layers[0].output.index].targets).tolist()
        self.layout = Layout(names, sizes, sum(value.raw for value in ends), outer_targets)

    def _place(self, value: Value, nodes: np.ndarray) -> None:
        self.placements[value.index] = replace(value.placement, nodes=nodes)


def _layer_nodes(layer: Layer) -> np.ndarray:
    surveyed = layer.output.placement.nodes
    if not isinstance(layer, Weighted) or layer.live is None:
        return np.asarray(surveyed - surveyed.min())
    nodes = np.full(surveyed.size, NO_LABEL)
    nodes[layer.live] = np.arange(len(layer.live))
    return nodes.reshape(surveyed.shape)


def _end_nodes(end: Value) -> np.ndarray:
    """Each feature of a vector is a node, even where it is a flattened map."""
    if len(end.shape) == 2 and end.placement.is_batch_first:
        return along(1, end.shape[1], 2)
    return numbered(end.placement.nodes[..., None])
