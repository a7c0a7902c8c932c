"""A layer's edge relevances for a batch, and which nodes those edges join."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.relevance.schemes import Term
from relgraph.graphs.tracing.placement import NO_LABEL

CACHE_BYTES = 8 << 20


@dataclass(frozen=True)
class Factored:
    """Edge (k, i) of image b is inputs[b, i] · weight[k, i] · scales[b, k], where positive.

    The negative edges have another scale, but no graph keeps those.
    """

    inputs: Tensor
    weight: Tensor
    scales: Tensor

    def formed(self, images: slice) -> Tensor:
        """In float32 and in the kernel's order of products, so that both keep the same edges."""
        products = self.inputs[images, None, :].float() * self.weight.float()
        return products.mul_(self.scales[images, :, None].float())


Edges = Factored | Tensor
"""A tensor holds them all, as (images, sources, columns)."""


@dataclass(frozen=True)
class Wiring:
    n_sources: int
    targets: np.ndarray
    """The node at the end of each column, ascending: one row for all sources, or one for each."""
    n_edges: int
    merge: np.ndarray | None
    """Where each of the layer's own columns goes, if they were unordered or shared a target."""
    is_factored: bool = False
    """Whether each edge is one product, so that the edges need not be formed."""
    masks: Sequence[np.ndarray] = ()
    """Where a layer reads other nodes at other positions: those of each set of its columns."""
    repeats: int = 1
    """How many neighbouring inputs of a dense layer make one column, as in a flattened map."""

    @classmethod
    def of(cls, targets: np.ndarray, n_sources: int) -> Self:
        repeats = n_sources // len(targets)
        if targets.min() > NO_LABEL and (np.diff(targets) > 0).all():
            return cls(n_sources, targets, targets.size * repeats, None)
        order = np.argsort(targets, axis=1, kind="stable")
        ordered = np.take_along_axis(targets, order, 1)
        is_new = np.diff(ordered, prepend=NO_LABEL) > 0
        # Padded channels have no node and no relevance, so any column can take them.
        ranks = np.maximum(np.cumsum(is_new, axis=1) - 1, 0)
        merge = np.empty_like(ranks)
        np.put_along_axis(merge, order, ranks, 1)
        merged = np.full((len(targets), ranks.max() + 1), ordered.max())
        merged[np.nonzero(is_new)[0], ranks[is_new]] = ordered[is_new]
        return cls(n_sources, merged, int(is_new.sum()) * repeats, merge)

    def arrange(self, edges: Tensor) -> Tensor:
        if self.merge is None:
            return edges
        index = torch.as_tensor(self.merge, device=edges.device).expand_as(edges)
        merged = edges.new_zeros((*edges.shape[:2], self.targets.shape[1]))
        return merged.scatter_add_(2, index, edges)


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
