"""The statistics of kept edges, for a few images at a time."""

from collections.abc import Iterator
from itertools import accumulate
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.layout import Layout
from relgraph.graphs.resident import Resident, on_device
from relgraph.runtime import fitting_batch
from relgraph.storage.tables import Ragged, Table

_BYTES_PER_EDGE = 256  # with the lanes that importance takes at the least


def importance(table: Table, layout: Layout, device: torch.device) -> np.ndarray:
    """A max-product sweep, a layer of sources at a time, with a lane for each origin."""
    parts = [np.zeros((0, layout.n_measured), np.float32)]
    for rows in _in_batches(table, layout, device):
        batch = table.select(rows)
        decay = torch.exp2(-on_device(batch, "relevance", device).values)
        parts.append(_measure(*_edge_ends(batch, device), decay, len(batch), layout).cpu().numpy())
    return np.concatenate(parts)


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


def _in_batches(table: Table, layout: Layout, device: torch.device) -> Iterator[slice]:
    lists = table.held["target"] if isinstance(table, Resident) else table.lists("target")
    longest = int(cast(Ragged, lists).lengths.max(initial=0))
    size = fitting_batch(_BYTES_PER_EDGE * (longest + layout.n_nodes), device, 256)
    return (slice(start, start + size) for start in range(0, len(table), size))


def _edge_ends(table: Table, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The image, source and target of every edge, in that order."""
    counts = on_device(table, "out_degree", device).long()
    targets = on_device(table, "target", device).values.long()
    owners = torch.repeat_interleave(counts.flatten(), output_size=len(targets))
    return owners // counts.shape[1], owners % counts.shape[1], targets


def count_shared(first: Table, second: Table, layout: Layout, device: torch.device) -> Tensor:
    """For each image and source, by searching one graph's sorted edges for the other's."""
    shared = torch.zeros(len(first), layout.n_measured, dtype=torch.int64, device=device)
    for rows in _in_batches(first, layout, device):
        keys, other = (_keys(table.select(rows), layout, device) for table in (first, second))
        found = functional.pad(other, (0, 1), value=-1)[torch.searchsorted(other, keys)] == keys
        counts = keys.new_zeros(shared[rows].numel()).index_add_(
            0, keys // layout.n_nodes, found.long()
        )
        shared[rows] = counts.view(-1, layout.n_measured)
    return shared


def _keys(table: Table, layout: Layout, device: torch.device) -> Tensor:
    images, sources, targets = _edge_ends(table, device)
    return (images * layout.n_measured + sources) * layout.n_nodes + targets
