"""Importance as a max-product sweep, a layer of sources at a time, with a lane for each origin."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.layout import Layout
from relgraph.graphs.selection.device.lists import edge_ends, in_batches
from relgraph.runtime import fitting_batch
from relgraph.storage.columns import Ragged


def importance(
    out_degree: np.ndarray, target: Ragged, relevance: Ragged, layout: Layout, device: torch.device
) -> np.ndarray:
    result = np.zeros(out_degree.shape, np.float32)
    for rows in in_batches(target, layout.n_nodes, device):
        ends = edge_ends(out_degree[rows], target[rows], device)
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
    lanes_so_far = list(accumulate((int(lane_of[own[0]].max()) + 1 for own in layers), max))
    n_lanes = max(lanes_so_far, default=0)
    width = fitting_batch(4 * (len(total) + max(sizes)), decay.device, max(1, n_lanes))
    for first in range(0, n_lanes, width):
        is_own = lane_of == torch.arange(first, min(first + width, n_lanes), device=decay.device)
        state = is_own.float()
        for (sources, targets, factors), stop in zip(layers, lanes_so_far, strict=True):
            if stop > first:
                live = state[:, : stop - first]
                offered = live[sources].mul_(factors[:, None])
                live.scatter_reduce_(0, targets[:, None].expand_as(offered), offered, "amax")
        total += state.masked_fill_(is_own, 0).sum(1)
    return total.view(n_images, n_nodes)
