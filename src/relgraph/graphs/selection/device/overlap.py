"""The edges that two graphs share, by searching one's sorted edges for the other's."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.selection.device.lists import edge_ends, in_batches
from relgraph.graphs.selection.kept import Adjacency
from relgraph.storage.columns import Ragged


def count_shared(
    first: Adjacency, second: Adjacency, n_nodes: int, device: torch.device
) -> np.ndarray:
    """For each image and source."""
    shared = np.zeros(first[0].shape, np.int32)
    for rows in in_batches(first[1], n_nodes, device):
        own, other = (_keys(own[0][rows], own[1][rows], n_nodes, device) for own in (first, second))
        found = functional.pad(other, (0, 1), value=-1)[torch.searchsorted(other, own)] == own
        counts = own.new_zeros(shared[rows].size).index_add_(0, own // n_nodes, found.long())
        shared[rows] = counts.view(len(rows), -1).cpu().numpy()
    return shared


def _keys(out_degree: np.ndarray, target: Ragged, n_nodes: int, device: torch.device) -> Tensor:
    images, sources, targets = edge_ends(out_degree, target, device)
    return (images * out_degree.shape[1] + sources) * n_nodes + targets
