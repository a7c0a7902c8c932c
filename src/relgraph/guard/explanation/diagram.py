"""Placing a pruned graph's nodes and edges, for the page and for the picture alike."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from relgraph.graphs.layout import Layout
from relgraph.guard.explanation.paths import NODES_SHOWN, Paths, n_layers
from relgraph.report.drawing import layer_label

WIDTH, HEIGHT = 480, 250
_MARGIN, _ROW = 44, 38
_LONGEST_LABEL = 15


class Node(NamedTuple):
    number: int
    name: str
    channel: int
    x: float
    y: float
    is_shared: bool
    """Whether the other diagram has it too."""


@dataclass(frozen=True)
class Diagram:
    """The class is on the right, and y runs downwards."""

    title: str
    nodes: list[Node]
    edges: list[tuple[Node, Node, float]]
    """Each with its strength, from 0 to 1."""
    labels: list[tuple[float, str]]

    @classmethod
    def of(
        cls, title: str, paths: Paths, start: int, layout: Layout, shared: Collection[int]
    ) -> Self:
        xs = np.linspace(WIDTH - _MARGIN, _MARGIN, n_layers(layout)).tolist()
        by_layer = defaultdict(list)
        # Shared nodes come first, so that they lie at the same place in both diagrams.
        for number in sorted(nodes_of(paths, start), key=lambda n: (n not in shared, n)):
            by_layer[int(layout.layer_of(number))].append(number)
        nodes = {}
        for layer, numbers in by_layer.items():
            for row, number in enumerate(numbers, 0 if layer else NODES_SHOWN // 2):
                channel = int(number - layout.starts[layer])
                name = f"{layer_label(layout, layer)}, node {channel}"
                nodes[number] = Node(
                    number, name, channel, xs[layer], 24 + _ROW * row, number in shared
                )
        layers, strongest = layout.layer_of(paths.source), np.zeros(len(xs))
        np.maximum.at(strongest, layers, paths.share)
        ends = zip(
            paths.source.tolist(),
            paths.target.tolist(),
            paths.share / strongest[layers],
            strict=True,
        )
        labels = [(x, _shortened(layer_label(layout, layer))) for layer, x in enumerate(xs)]
        return cls(
            title,
            list(nodes.values()),
            [(nodes[a], nodes[b], float(s)) for a, b, s in ends],
            labels,
        )


def nodes_of(paths: Paths, start: int) -> set[int]:
    return {start, *paths.target.tolist()}


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]
