"""How many edges two graphs share."""

import numpy as np

from relgraph.graphs.collection import Graphs
from relgraph.graphs.selection.cpu import statistics as on_cpu
from relgraph.graphs.selection.device import statistics as on_device


def edge_overlap(first: Graphs, second: Graphs) -> np.ndarray:
    """Per input and layer of sources: twice the shared edges over both graphs' edges."""
    one, other = ((g.table.read("out_degree"), g.table.lists("target")) for g in (first, second))
    layout = first.layout
    if second.device is None:
        shared = on_cpu.count_shared(one, other, layout.n_nodes)
    else:
        shared = on_device.count_shared(one, other, layout.n_nodes, second.device)
    starts = layout.starts[: layout.n_measured_layers]
    shared, *sizes = (np.add.reduceat(n, starts, 1, np.int32) for n in (shared, one[0], other[0]))
    return np.asarray(((2 * shared + 1e-6) / (sum(sizes) + 1e-6)).astype(np.float32))
