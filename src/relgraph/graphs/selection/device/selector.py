"""Keeping the strongest edges with tensors whose shapes do not depend on the relevances.

The K + 1 strongest edges all lie in the K + 1 blocks with the largest maxima. Blocks of √(E / K)
edges thus turn one `topk` of E values into two of √(E · K).
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.selection.groups import Group, check_finite
from relgraph.graphs.selection.kept import KeptEdges
from relgraph.runtime import fitting_batch


class TorchSelector:
    def fill(self, groups: Iterable[Group], kept: KeptEdges) -> None:
        parts = []
        for group in groups:
            if group.budget:
                places, values = self.strongest(group, group.budget)
                parts.append((*group.ends(places), values))
        if not parts:
            return
        source, target, values = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        check_finite(values.sum())
        is_kept = (values > 0).int()
        out_degree, in_degree = (
            is_kept.new_zeros(kept.degree.shape).scatter_add_(1, nodes, is_kept)
            for nodes in (source, target)
        )
        # Each group's padding goes to a spare last column.
        slots = torch.where(values > 0, is_kept.cumsum(1) - 1, values.shape[1])
        packed = (
            column.new_zeros(len(column), column.shape[1] + 1).scatter_(1, slots, column)[:, :-1]
            for column in (target.int(), values)
        )
        results = out_degree, out_degree - in_degree, *packed, is_kept.sum(1)
        for array, result in zip(kept, results, strict=True):
            array.copy_(result)

    @torch.no_grad()
    def strongest(self, group: Group, budget: int) -> tuple[Tensor, Tensor]:
        """Each image's places and relevances, both padded with 0 to `budget`.

        An image with an edge that is not finite gets NaN for its relevances.
        """
        n_images, n_places = len(group.sample), int(group.row_starts[-1])
        size = fitting_batch(4 * n_places, group.sample.device, n_images)
        parts = [
            _strongest(group.formed(slice(start, start + size)), budget)
            for start in range(0, n_images, size)
        ]
        places, values = (torch.cat(column) for column in zip(*parts, strict=True))
        return places, values


def _strongest(edges: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    n_places = edges.shape[1]
    depth = max(1, math.isqrt(n_places // (budget + 1)))
    n_blocks = max(budget + 1, math.ceil(n_places / depth))
    # A block is every n_blocks-th edge, so that neighbouring threads read neighbouring values.
    blocks = functional.pad(edges, (0, depth * n_blocks - n_places)).unflatten(1, (depth, -1))
    lowest, highest = blocks.aminmax(dim=1)
    chosen = highest.topk(budget + 1, sorted=False).indices
    candidates = blocks.gather(2, chosen[:, None].expand(-1, depth, -1)).flatten(1)
    values, at = candidates.topk(budget + 1, sorted=False)
    places = chosen.gather(1, at % (budget + 1)) + at // (budget + 1) * n_blocks
    is_kept = values > values.amin(1, keepdim=True).clamp_min(0)
    places, order = places.where(is_kept, n_places).sort(1)
    values = (values * is_kept).gather(1, order) + 0 * (lowest + highest).sum(1, keepdim=True)
    return places[:, :budget] % n_places, values[:, :budget]
