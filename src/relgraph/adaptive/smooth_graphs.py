"""Graphs with gradients: "edge > cutoff" is exact going forward and a smooth step going back."""

from functools import cached_property

import torch
from torch import Tensor

from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.selection.groups import Group
from relgraph.graphs.tracing.activations import pool

# Only edges near the cutoff carry gradient, so twice the kept ones are enough.
_CANDIDATES = 2
_TEMPERATURE = 0.2  # of the step, in log relevance


def straight_through(exact: Tensor, smooth: Tensor) -> Tensor:
    return exact.detach() + (smooth - smooth.detach())


class SmoothGraphs:
    """The graphs of a batch. Relevance is only worked out if a statistic is used."""

    def __init__(self, extractor: GraphExtractor, images: Tensor) -> None:
        self._extractor, self._images = extractor, images
        self.trace = extractor.trace(images, pool)
        self.layout = self.trace.network.layout

    @cached_property
    def candidates(self) -> tuple[Tensor, ...]:
        """Source, target, relevance and membership, as (images × edges) padded with non-edges."""
        parts = map(self._near_cutoff, self._extractor.groups(self.trace))
        return tuple(torch.cat(column, 1) for column in zip(*parts, strict=True))

    @cached_property
    def degree(self) -> Tensor:
        source, target, _, kept = self.candidates
        return self._per_node(source, kept) - self._per_node(target, kept)

    @cached_property
    def importance(self) -> Tensor:
        """Its gradient sees only whether edges reach a node, which is most of what moves it."""
        exact = self.trace.tape.logits.new_tensor(
            self._extractor.extract(self._images.detach()).importance
        )
        _, target, _, kept = self.candidates
        arrivals = self._per_node(target, kept)
        per_arrival = exact / arrivals.detach().clamp_min(1)
        return straight_through(
            exact, arrivals * per_arrival.clamp_min(2) / (1 + arrivals.detach()).sqrt()
        )

    @cached_property
    def outer_edges(self) -> Tensor:
        source, target, relevance, kept = self.candidates
        feeding, n_classes = source.new_tensor(self.layout.outer_targets), self.layout.sizes[0]
        is_outer = (source < n_classes) & (relevance > 0)
        columns = (source * len(feeding) + torch.searchsorted(feeding, target)) * is_outer
        empty = relevance.new_zeros(len(source), n_classes * len(feeding))
        return empty.scatter_add(1, columns, relevance * kept * is_outer)

    @property
    def sparse_outer_edges(self) -> Tensor:
        return self.outer_edges

    def overlap(self, other: "SmoothGraphs") -> Tensor:
        """As `graphs.overlap.edge_overlap`."""
        (source, target, _, kept), theirs = self.candidates, other.candidates
        keys, their_keys = (s * self.layout.n_nodes + t for s, t in ((source, target), theirs[:2]))
        their_keys, order = their_keys.where(theirs[2] > 0, -1).sort(1)
        at = torch.searchsorted(their_keys, keys).clamp_max(keys.shape[1] - 1)
        also_kept = theirs[3].gather(1, order.gather(1, at)) * (their_keys.gather(1, at) == keys)
        shared = self._per_node(source, kept * also_kept)
        both = self._per_node(source, kept) + self._per_node(theirs[0], theirs[3])
        sizes = self.layout.measured_sizes
        shared, both = (
            torch.stack([p.sum(1) for p in n.split(sizes, 1)], 1) for n in (shared, both)
        )
        return (2 * shared + 1e-6) / (both + 1e-6)

    def _per_node(self, nodes: Tensor, values: Tensor) -> Tensor:
        totals = values.new_zeros(len(values), self.layout.n_nodes).scatter_add(1, nodes, values)
        return totals[:, : self.layout.n_measured]

    def _near_cutoff(self, group: Group) -> tuple[Tensor, ...]:
        places, values = self._extractor.selector.strongest(group, _CANDIDATES * group.budget + 1)
        relevance = group.relevance(places) * (values > 0)
        cutoff = values.kthvalue(values.shape[1] - group.budget, keepdim=True).values
        return *group.ends(places), relevance, _smooth_step(relevance, cutoff, values > cutoff)


def _smooth_step(relevance: Tensor, cutoff: Tensor, is_kept: Tensor) -> Tensor:
    level = (relevance / cutoff.clamp_min(1e-30)).clamp(1e-6, 1e6).log() / _TEMPERATURE
    step = level.detach().sigmoid()
    slope = step * (1 - step)
    # The cutoff moves with the edges around it, since their number is fixed.
    drift = (slope * level).sum(1, keepdim=True) / slope.sum(1, keepdim=True).clamp_min(1e-12)
    return straight_through(is_kept.to(relevance.dtype), slope * (level - drift))
