"""Keeping the strongest edges with tensors whose shapes do not depend on the relevances.

The K + 1 strongest edges all lie in the K + 1 blocks with the largest maxima. Blocks of √(E / K)
edges thus turn one `topk` of E values into two of √(E · K).
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.relevance.rules import Layer
from relgraph.graphs.selection.groups import Group, Span, check_finite
from relgraph.graphs.selection.kept import KeptEdges
from relgraph.runtime import fitting_batch

_FEW_EDGES = (
    1 << 24
)  # in a batch; up to here, starting the blocks' kernels costs more than it saves
_LAST = torch.iinfo(torch.int64).max


class TorchSelector:
    def fill(self, groups: Iterable[Group], kept: KeptEdges) -> None:
        """Starting a kernel takes longer than most run, so groups share all the steps they can."""
        layers: tuple[Layer, ...] = ()
        parts, first_place = [], 0
        for group in groups:
            if group.budget:
                places, values = _unordered(group, group.budget)
                parts.append((places + first_place, values))
            layers, first_place = layers + group.layers, first_place + group.n_places
        if not parts:
            return
        places, values = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        check_finite(values.sum())
        places, values = _in_order(places, values, kept.values.shape[1])
        (source, target), is_kept = Span(layers, 0).ends(places), (values > 0).int()
        out_degree, in_degree = (
            is_kept.new_zeros(kept.degree.shape).scatter_add_(1, nodes, is_kept)
            for nodes in (source, target)
        )
        results = out_degree, out_degree - in_degree, target, values, is_kept.sum(1)
        for array, result in zip(kept, results, strict=True):
            array.copy_(result)

    def strongest(self, group: Group, budget: int) -> tuple[Tensor, Tensor]:
        """Each image's places and relevances, both padded with 0 to `budget`."""
        places, values = _unordered(group, budget)
        check_finite(values.sum())
        return _in_order(places, values, budget)


def _in_order(places: Tensor, values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    order = places.where(values > 0, _LAST).argsort(1)[:, :count]
    values = values.gather(1, order)
    return places.gather(1, order) * (values > 0), values


@torch.no_grad()
def _unordered(group: Group, budget: int) -> tuple[Tensor, Tensor]:
    """Each image's `budget` + 1 strongest, with a relevance of 0 for those that are not kept.

    An image with an edge that is not finite gets NaN.
    """
    n_images = len(group.sample)
    size = fitting_batch(4 * group.n_places, group.sample.device, n_images)
    parts = [
        _top(group.formed(slice(start, start + size)), budget + 1)
        for start in range(0, n_images, size)
    ]
    places, values, lowest = map(torch.cat, zip(*parts, strict=True)) if parts[1:] else parts[0]
    is_kept = values > values.amin(1, keepdim=True).clamp_min(0)
    return places, (values * is_kept).add_(lowest * 0)


def _top(edges: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The places and values of each row's largest, and its lowest value."""
    n_places = edges.shape[1]
    depth = max(1, math.isqrt(n_places // count)) if edges.numel() > _FEW_EDGES else 1
    n_blocks = max(count, math.ceil(n_places / depth))
    if missing := depth * n_blocks - n_places:
        edges = functional.pad(edges, (0, missing))
    if depth == 1:
        values, places = edges.topk(count, sorted=False)
        return places, values, edges.amin(1, keepdim=True)
    # A block is every n_blocks-th edge, so that neighbouring threads read neighbouring values.
    blocks = edges.unflatten(1, (depth, -1))
    lowest, highest = blocks.aminmax(dim=1)
    chosen = highest.topk(count, sorted=False).indices
    candidates = blocks.gather(2, chosen[:, None].expand(-1, depth, -1)).flatten(1)
    values, at = candidates.topk(count, sorted=False)
    return chosen.gather(1, at % count) + at // count * n_blocks, values, lowest.amin(1, True)
