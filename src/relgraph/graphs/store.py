"""Graph stores, and the activations stored beside them."""

from pathlib import Path
from typing import Any

import numpy as np

from relgraph.graphs.collection import Graphs
from relgraph.graphs.layout import Layout
from relgraph.storage.columns import Ragged
from relgraph.storage.header import Format
from relgraph.storage.reader import Store

GRAPH_STORE = Format("graphs", 1)
ACTIVATIONS = Format("activations", 1)


def open_graphs(path: str | Path) -> Graphs:
    """Open a folder of shards, or one shard. Nothing is read until it is asked for."""
    store = Store.open(path, GRAPH_STORE)
    return Graphs(store, Layout.from_dict(store.header["layout"]))


def degree_columns(graphs: Graphs) -> dict[str, Any]:
    return {"degree": graphs.degree.astype(_node_type(graphs)), "prediction": graphs.prediction}


def stored_columns(graphs: Graphs) -> dict[str, Any]:
    """Edge lists and all three statistics."""
    node, target = _node_type(graphs), graphs.table.read("target")
    outer_index, outer_relevance = graphs.outer_edge_lists
    return degree_columns(graphs) | {
        "out_degree": graphs.table.read("out_degree").astype(node),
        "target": Ragged(target.values.astype(node), target.offsets),
        "relevance": graphs.table.read("relevance"),
        "importance": graphs.importance,
        "outer_index": outer_index,
        "outer_relevance": outer_relevance,
    }


def _node_type(graphs: Graphs) -> type:
    return np.int16 if graphs.layout.n_nodes < 2**15 else np.int32
