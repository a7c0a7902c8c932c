"""Graph stores, and the activations stored beside them."""

from pathlib import Path

import numpy as np

from relgraph.errors import StoreError
from relgraph.graphs.collection import Graphs
from relgraph.graphs.layout import Layout
from relgraph.settings import Json
from relgraph.storage.header import Format
from relgraph.storage.reader import Store
from relgraph.storage.tables import Column, Ragged

GRAPH_STORE = Format("graphs", 1)
ACTIVATIONS = Format("activations", 1)


def open_graphs(path: str | Path) -> Graphs:
    """Open a folder of shards, or one shard. Nothing is read until it is asked for."""
    store = Store.open(path, GRAPH_STORE)
    if (layout := stored_layout(store.header)) is None:
        raise StoreError(f"{path} holds no graphs, since {store.header['unsupported']}")
    return Graphs(store, layout)


def stored_layout(header: Json) -> Layout | None:
    """None for a model that has no graph."""
    return Layout(**header["layout"]) if header["layout"] else None


def degree_columns(graphs: Graphs) -> dict[str, Column]:
    return {"degree": graphs.degree.astype(_node_type(graphs)), "prediction": graphs.prediction}


def stored_columns(graphs: Graphs) -> dict[str, Column]:
    """Edge lists and all three statistics."""
    node, target = _node_type(graphs), graphs.table.lists("target")
    outer_index, outer_relevance = graphs.outer_edge_lists
    return degree_columns(graphs) | {
        "out_degree": graphs.table.read("out_degree").astype(node),
        "target": Ragged(target.values.astype(node), target.offsets),
        "relevance": graphs.table.lists("relevance"),
        "importance": graphs.importance,
        "outer_index": outer_index,
        "outer_relevance": outer_relevance,
    }


def _node_type(graphs: Graphs) -> type:
    return np.int16 if graphs.layout.n_nodes < 2**15 else np.int32
