"""The few paths of a graph that carry the most relevance from the predicted class."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from relgraph.graphs.collection import Graphs
from relgraph.graphs.export import EdgeArrays
from relgraph.graphs.layout import Layout
from relgraph.storage.tables import Table
from relgraph.storage.tensors import Arrays

IMAGES_FOR_USUAL_PATHS = 500
_MOST_LAYERS = 7
NODES_SHOWN, _NODES_STORED = 5, 12
_EDGES_INTO_A_NODE, _EDGES_STORED = 4, 320
_COLUMNS = "source", "target", "share"


@dataclass(frozen=True)
class Paths:
    """Edges, each with its share of the relevance on the kept edges that leave its layer."""

    source: np.ndarray
    target: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, edges: EdgeArrays, layout: Layout) -> Self:
        """All the edges among the layers that are drawn."""
        count = np.searchsorted(edges[0], layout.starts[n_layers(layout) - 1])
        source, target, relevance = (column[:count] for column in edges)
        layers, relevance = layout.layer_of(source), relevance.clip(0)
        share = relevance / np.bincount(layers, relevance).clip(1e-30)[layers]
        is_drawn = (target < layout.starts[n_layers(layout)]) & (share > 0)
        return cls(source[is_drawn], target[is_drawn], share[is_drawn])

    def strongest(self, layout: Layout, start: int, width: int) -> Self:
        """From the class `start`, each layer keeps the nodes that get the most from those kept."""
        is_kept, rows = np.arange(layout.n_nodes) == start, [np.empty(0, np.int64)]
        layers = layout.layer_of(self.target)
        for layer in range(1, n_layers(layout)):
            into = np.flatnonzero((layers == layer) & is_kept[self.source])
            nodes, slots = np.unique(self.target[into], return_inverse=True)
            for slot in np.argsort(-np.bincount(slots, self.share[into]), kind="stable")[:width]:
                own = into[slots == slot]
                rows.append(own[np.argsort(-self.share[own], kind="stable")[:_EDGES_INTO_A_NODE]])
                is_kept[nodes[slot]] = True
        chosen = np.concatenate(rows)
        return type(self)(self.source[chosen], self.target[chosen], self.share[chosen])


def n_layers(layout: Layout) -> int:
    """How many are drawn, from the classes on. Pixels are, only where there is nothing else."""
    return min(max(2, layout.n_measured_layers), _MOST_LAYERS)


def path_columns(graphs: Graphs) -> Arrays:
    """A row of one length for each graph, with more paths than are shown, to take means over."""
    layout, predictions = graphs.layout, graphs.prediction
    out_degree = graphs.table.read("out_degree")
    targets, relevances = map(graphs.table.lists, ("target", "relevance"))
    columns = {name: np.zeros((len(graphs), _EDGES_STORED), np.float32) for name in _COLUMNS}
    for row, start in enumerate(predictions):
        source = np.repeat(np.arange(out_degree.shape[1]), out_degree[row])
        whole = Paths.of((source, targets.row(row), relevances.row(row)), layout)
        for name, values in vars(whole.strongest(layout, start, _NODES_STORED)).items():
            columns[name][row, : len(values)] = values
    return columns | {"prediction": predictions}


def usual_paths(rows: Table) -> Arrays:
    """The mean of `path_columns` for each predicted class, as a guard stores it."""
    source, target, share = map(rows.read, _COLUMNS)
    counts = np.bincount(predictions := rows.read("prediction"))
    keys = np.stack(np.broadcast_arrays(predictions[:, None], source, target), 2)[share > 0]
    edges, slots = np.unique(keys.astype(np.int32), axis=0, return_inverse=True)
    means = np.bincount(slots.ravel(), share[share > 0]) / counts[edges[:, 0]]
    return {"edges": edges, "shares": means.astype(np.float32), "counts": counts}


def usual_for(profile: Arrays, label: int) -> tuple[Paths, int] | None:
    """With the number of images behind them."""
    if label >= len(profile.get("counts", ())) or not profile["counts"][label]:
        return None
    rows = profile["edges"][:, 0] == label
    _, source, target = profile["edges"][rows].T
    return Paths(source, target, profile["shares"][rows]), int(profile["counts"][label])
