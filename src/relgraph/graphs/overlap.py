"""How many edges two graphs share."""

import torch
from torch import Tensor

from relgraph.graphs.collection import Graphs
from relgraph.graphs.resident import on_device
from relgraph.graphs.selection.cpu import statistics as by_kernels
from relgraph.graphs.selection.device import overlap as by_torch


def edge_overlap(first: Graphs, second: Graphs) -> Tensor:
    """Per input and layer of sources: twice the shared edges over both graphs' edges."""
    layout, tables = first.layout, (first.table, second.table)
    if second.device is None:
        one, other = ((table.read("out_degree"), table.lists("target")) for table in tables)
        shared = torch.from_numpy(by_kernels.count_shared(one, other, layout.n_nodes))
    else:
        shared = by_torch.count_shared(*tables, layout, second.device)
    degrees = [on_device(table, "out_degree", shared.device).int() for table in tables]
    counts = torch.stack([2 * shared.int(), degrees[0] + degrees[1]])
    by_layer = torch.stack([layer.sum(2) for layer in counts.split(layout.measured_sizes, 2)], 2)
    return (by_layer[0] + 1e-6) / (by_layer[1] + 1e-6)
