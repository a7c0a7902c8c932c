"""The layers that share a cutoff, and how many of their edges are kept."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from relgraph.errors import InputError
from relgraph.graphs.relevance.edges import Edges, Factored
from relgraph.graphs.relevance.network import Network
from relgraph.graphs.relevance.rules import Layer
from relgraph.graphs.settings import CHANNEL_KEEP, HEAD_KEEP


def budgets(network: Network, keep: float | None, max_edges: int | None) -> list[int]:
    """K for each group: the whole head is one, and otherwise every layer is."""
    default = HEAD_KEEP if network.is_head else CHANNEL_KEEP
    share = Fraction(str(keep or default))  # as typed: in floats, 0.29 · 100 is 28.999…
    counts = [layer.wiring.n_edges for layer in network.layers]
    if network.is_head:
        return [math.floor(share * sum(counts))]
    if keep is None and max_edges is not None:
        share = min(share, Fraction(max_edges, sum(counts)))
    return [max(1, math.floor(share * count)) for count in counts]


@dataclass(frozen=True)
class Span:
    """Layers that follow each other. A source is a row, and places number the edges row by row."""

    layers: tuple[Layer, ...]
    first_source: int

    @cached_property
    def shapes(self) -> np.ndarray:
        """Each layer's numbers of rows and columns."""
        return np.array([(x.wiring.n_sources, x.wiring.targets.shape[1]) for x in self.layers])

    @property
    def n_places(self) -> int:
        return int(self.shapes.prod(1).sum())

    @cached_property
    def row_starts(self) -> np.ndarray:
        """The first place of each row, and then the number of places."""
        return np.concatenate([[0], np.cumsum(np.repeat(self.shapes[:, 1], self.shapes[:, 0]))])

    @cached_property
    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The layers' tables of targets one after another, and where each row's own starts."""
        tables, starts, offset = [layer.wiring.targets for layer in self.layers], [], 0
        for table, (n_rows, n_columns) in zip(tables, self.shapes, strict=True):
            starts.append(offset + np.arange(n_rows) % len(table) * n_columns)
            offset += table.size
        return np.concatenate([t.ravel() for t in tables], dtype=np.int32), np.concatenate(starts)

    def ends(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The source and the target of each place."""
        (row, column), (targets, starts) = self._locate(places), self.targets
        at = places.new_tensor(starts)[row] + column
        return row + self.first_source, places.new_tensor(targets)[at]

    def _locate(self, places: Tensor) -> tuple[Tensor, Tensor]:
        starts = places.new_tensor(self.row_starts)
        row = torch.searchsorted(starts, places, right=True) - 1
        return row, places - starts[row]


@dataclass(frozen=True)
class Group(Span):
    """A batch's edges."""

    edges: tuple[Edges, ...]
    """`Factored` for each layer, or else one layer's tensor."""
    budget: int

    @cached_property
    def factors(self) -> list[Factored]:
        """Empty where the edges are formed already."""
        return [part for part in self.edges if isinstance(part, Factored)]

    @property
    def sample(self) -> Tensor:
        """A tensor on the edges' device with a row for each image: without factors, the edges."""
        first = self.edges[0]
        return first.scales if isinstance(first, Factored) else first

    def formed(self, images: slice) -> Tensor:
        """Every edge of some images, as (images × places)."""
        parts = [part.formed(images) for part in self.factors] or [self.sample[images].float()]
        return torch.cat([p.flatten(1) for p in parts], 1) if parts[1:] else parts[0].flatten(1)

    def relevance(self, places: Tensor) -> Tensor:
        """Of each image's own places, with gradients."""
        if not self.factors:
            return self.sample.flatten(1).gather(1, places)
        (row, column), (n_rows, n_inputs) = self._locate(places), self.shapes.T
        first_input = row.new_tensor(np.repeat(np.cumsum(n_inputs) - n_inputs, n_rows))
        inputs = self.joined("inputs").gather(1, first_input[row] + column)
        weights = torch.cat([part.weight.flatten() for part in self.factors])[places]
        return inputs * weights * self.joined("scales").gather(1, row)

    def joined(self, factor: str) -> Tensor:
        return torch.cat([getattr(part, factor) for part in self.factors], 1)


def groups_of(
    network: Network, layers: Iterable[tuple[Layer, Edges]], budgets: list[int]
) -> Iterator[Group]:
    """One at a time, so that past the head only one layer's edges are held."""
    members = [list(layers)] if network.is_head else ([pair] for pair in layers)
    for pairs, budget in zip(members, budgets, strict=True):
        grouped, edges = zip(*pairs, strict=True)
        yield Group(grouped, network.first_node(grouped[0]), edges, budget)


def check_finite(total: Tensor) -> None:
    if not total.isfinite():
        raise InputError("relevance is NaN or infinite: check the model's weights and the inputs")
