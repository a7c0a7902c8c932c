"""The graphs of many inputs, in memory or in a store."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import scipy

from relgraph.graphs import export
from relgraph.graphs.layout import Layout
from relgraph.storage.tables import Ragged, Rows, Table

if TYPE_CHECKING:
    import torch
    from scipy.sparse import csr_array


class Graphs:
    """One graph per input. In each statistic, row i is input i and column j is node j."""

    def __init__(self, table: Table, layout: Layout, device: "torch.device | None" = None) -> None:
        self.table, self.layout = table, layout
        self.device = device
        """The torch device that compares these graphs with others, unless that is the CPU."""

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Rows) -> "Graphs":
        """The graphs that an index, a slice, a mask or a list of indices picks. Reads nothing."""
        return Graphs(self.table.select(rows), self.layout, self.device)

    def __repr__(self) -> str:
        return f"<{len(self)} graphs over node layers of sizes {self.layout.sizes}>"

    def edges(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One graph's sources, targets and relevances, in order of source and then target."""
        row = np.array([range(len(self))[index]])
        out_degree = self.table.read("out_degree", row)[0]
        source = np.repeat(np.arange(len(out_degree), dtype=np.int32), out_degree)
        target, relevance = (self.table.lists(name, row).values for name in ("target", "relevance"))
        return source, target.astype(np.int32), relevance.copy()

    def to_scipy(self, index: int) -> "csr_array":
        """One graph as a CSR array of relevances, with a row per source and a column per target."""
        source, target, relevance = self.edges(index)
        return scipy.sparse.csr_array((relevance, (source, target)), [self.layout.n_nodes] * 2)

    def to_graphml(self, index: int, path: str | Path) -> None:
        """Write one graph, with each node's layer and each edge's relevance."""
        export.write_graphml(self.edges(index), self.layout, path)

    @cached_property
    def degree(self) -> np.ndarray:
        """Out-degree minus in-degree."""
        return self.table.read("degree").astype(np.int32, copy=False)

    @cached_property
    def importance(self) -> np.ndarray:
        """Σ 2^(−d) over the node and those with a path to it. It is worked out on first use."""
        if "importance" in self.table.columns:
            return self.table.read("importance")
        # Imported late, since reading a store needs neither numba nor torch.
        from relgraph.graphs.selection.cpu.statistics import importance

        lists = map(self.table.lists, ("target", "relevance"))
        return importance(self.table.read("out_degree"), *lists)

    @property
    def outer_edges(self) -> np.ndarray:
        """The last layer's kept relevances as (classes × width), flattened row by row."""
        index, relevance = self.outer_edge_lists
        dense = np.zeros((len(self), self._outer_width), np.float32)
        dense[np.repeat(np.arange(len(self)), index.lengths), index.values] = relevance.values
        return dense

    @property
    def sparse_outer_edges(self) -> "csr_array":
        """`outer_edges` as a scipy CSR array, for many classes."""
        index, relevance = self.outer_edge_lists
        shape = len(self), self._outer_width
        return scipy.sparse.csr_array((relevance.values, index.values, index.offsets), shape=shape)

    @cached_property
    def outer_edge_lists(self) -> tuple[Ragged, Ragged]:
        """Each graph's columns of `outer_edges` that are not zero, and their values."""
        if "outer_index" in self.table.columns:
            return self.table.lists("outer_index"), self.table.lists("outer_relevance")
        n_classes, feeding = self.layout.sizes[0], np.array(self.layout.outer_targets)
        per_class = self.table.read("out_degree")[:, :n_classes]
        target, relevance = self.table.lists("target"), self.table.lists("relevance")
        # The classes' edges come first in each list.
        counts = per_class.sum(1)
        shifts = target.offsets[:-1] - (np.cumsum(counts) - counts)
        edges = np.arange(counts.sum()) + np.repeat(shifts, counts)
        column_of = np.zeros(self.layout.n_nodes, np.int32)
        column_of[feeding] = np.arange(len(feeding))
        row_starts = np.tile(np.arange(n_classes, dtype=np.int32) * len(feeding), len(self))
        index = np.repeat(row_starts, per_class.ravel()) + column_of[target.values[edges]]
        return Ragged.from_lengths(index, counts), Ragged.from_lengths(
            relevance.values[edges], counts
        )

    @property
    def prediction(self) -> np.ndarray:
        """The model's class."""
        return self.table.read("prediction")

    @property
    def label(self) -> np.ndarray:
        """The true class. Only the graphs in a pipeline's store have it."""
        return self._stored("label")

    @property
    def source_id(self) -> np.ndarray:
        """The image that an input is, or is a copy of. Only a pipeline's store has it."""
        return self._stored("source_id")

    @property
    def part(self) -> np.ndarray:
        """2 for the fit part, 3 for calibration and 4 for test. Only a pipeline's store has it."""
        return self._stored("part")

    def _stored(self, column: str) -> np.ndarray:
        if column not in self.table.columns:
            raise AttributeError(f"only the graphs in a pipeline's store have a {column}")
        return self.table.read(column)

    @property
    def _outer_width(self) -> int:
        return self.layout.sizes[0] * len(self.layout.outer_targets)


def layer_activations(table: Table) -> list[np.ndarray]:
    """From the input to the logits."""
    count = sum(name.startswith("layer_") for name in table.columns)
    return [table.read(f"layer_{index}") for index in range(count)]
