"""The statistics of kept edges, for a few images at a time."""

from collections.abc import Iterator
from itertools import accumulate
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.layout import Layout
from relgraph.graphs.selection.kept import Adjacency
from relgraph.runtime import fitting_batch
from relgraph.storage.tables import Ragged

_BYTES_PER_EDGE = 256  # with the lanes that importance takes at the least


def importance(
    out_degree: np.ndarray, target: Ragged, relevance: Ragged, layout: Layout, device: torch.device
) -> np.ndarray:
    """A max-product sweep, a layer of sources at a time, with a lane for each origin."""
    result = np.zeros(out_degree.shape, np.float32)
    for rows in _in_batches(target, layout.n_nodes, device):
        ends = _edge_ends(out_degree[rows], target[rows], device)
        decay = torch.exp2(-torch.tensor(relevance[rows].values, device=device))
        result[rows] = _measure(*ends, decay, len(rows), layout).cpu().numpy()
    return result


def _measure(
    image: Tensor, source: Tensor, target: Tensor, decay: Tensor, n_images: int, layout: Layout
) -> Tensor:
    n_nodes, starts = layout.n_measured, source.new_tensor(layout.starts)
    # Raw inputs carry no statistics: edges into them sort into a last part, which is dropped.
    layer = torch.searchsorted(starts, source, right=True).where(target < n_nodes, len(starts))
    order, sizes = layer.argsort(), layer.bincount(minlength=len(starts) + 1).tolist()[:-1]
    order = order[: sum(sizes)]
    source, target = ((image * n_nodes + nodes)[order] for nodes in (source, target))
    columns = (column.split(sizes) for column in (source, target, decay[order]))
    layers = [edges for edges in zip(*columns, strict=True) if len(edges[0])]

    total = decay.new_zeros(n_images * n_nodes).index_fill_(0, target, 1)
    is_origin = torch.zeros_like(total).index_fill_(0, source, 1).view(n_images, -1).bool()
    lane_of = (is_origin.cumsum(1) * is_origin - 1).view(-1, 1)
    # No origin of a later layer has a path to an earlier one.
    lanes_so_far = list(accumulate((int(lane_of[edges[0]].max()) + 1 for edges in layers), max))
    n_lanes = max(lanes_so_far, default=0)
    width = fitting_batch(4 * (len(total) + max(sizes)), decay.device, max(1, n_lanes))
    for first in range(0, n_lanes, width):
        is_start = lane_of == torch.arange(first, min(first + width, n_lanes), device=decay.device)
        state = is_start.float()
        for (sources, targets, factors), stop in zip(layers, lanes_so_far, strict=True):
            if stop > first:
                live = state[:, : stop - first]
                offered = live[sources].mul_(factors[:, None])
                live.scatter_reduce_(0, targets[:, None].expand_as(offered), offered, "amax")
        total += state.masked_fill_(is_start, 0).sum(1)
    return total.view(n_images, n_nodes)


def _in_batches(target: Ragged, n_nodes: int, device: torch.device) -> Iterator[np.ndarray]:
    """The rows of each batch."""
    longest = int(target.lengths.max(initial=0))
    size = fitting_batch(_BYTES_PER_EDGE * (longest + n_nodes), device, 256)
    for start in range(0, len(target), size):
        yield np.arange(start, min(start + size, len(target)))


def _edge_ends(
    out_degree: np.ndarray, target: Ragged, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """The image, source and target of every edge, in that order."""
    counts, targets = (torch.tensor(a, device=device).long() for a in (out_degree, target.values))
    owners = torch.repeat_interleave(counts.flatten(), output_size=len(targets))
    return owners // counts.shape[1], owners % counts.shape[1], targets


def count_shared(
    first: Adjacency, second: Adjacency, n_nodes: int, device: torch.device
) -> np.ndarray:
    """For each image and source, by searching one graph's sorted edges for the other's."""
    shared = np.zeros(first[0].shape, np.int32)
    for rows in _in_batches(first[1], n_nodes, device):
        keys, other = (
            _keys(counts[rows], ends[rows], n_nodes, device) for counts, ends in (first, second)
        )
        found = functional.pad(other, (0, 1), value=-1)[torch.searchsorted(other, keys)] == keys
        counts = keys.new_zeros(shared[rows].size).index_add_(0, keys // n_nodes, found.long())
        shared[rows] = counts.view(len(rows), -1).cpu().numpy()
    return shared


def _keys(out_degree: np.ndarray, target: Ragged, n_nodes: int, device: torch.device) -> Tensor:
    images, sources, targets = _edge_ends(out_degree, target, device)
    return cast(Tensor, (images * out_degree.shape[1] + sources) * n_nodes + targets)
