"""The edges that two graphs share, for a few images at a time."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.graphs.layout import Layout
from relgraph.graphs.resident import Resident, on_device
from relgraph.runtime import fitting_batch
from relgraph.storage.tables import Ragged, Table

_BYTES_PER_EDGE = 64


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
