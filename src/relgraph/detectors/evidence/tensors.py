"""A batch's evidence as tensors on the model's device, for comparing views and for `fused`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import torch
from torch import Tensor

from relgraph.graphs.collection import Graphs
from relgraph.graphs.layout import Layout
from relgraph.graphs.overlap import edge_overlap
from relgraph.graphs.resident import on_device
from relgraph.storage.tables import Table


@dataclass(frozen=True)
class Tensors:
    table: Table
    layout: Layout | None
    device: torch.device
    graphs_device: torch.device | None = None
    """As `Graphs.device`."""

    @property
    def logits(self) -> Tensor:
        return self.look("logits")

    @cached_property
    def activations(self) -> list[Tensor]:
        count = sum(name.startswith("layer_") for name in self.table.columns)
        return [self.look(f"layer_{index}") for index in range(count)]

    @property
    def graphs(self) -> Self:
        return self

    @property
    def degree(self) -> Tensor:
        return self.look("degree")

    @property
    def degrees(self) -> tuple[Tensor, ...]:
        return torch.split(self.degree, self._graphs.layout.measured_sizes, 1)

    def overlap(self, other: Self) -> Tensor:
        return edge_overlap(self._graphs, other._graphs)

    def view_statistic(self, name: str) -> Tensor:
        return self.look(f"view_{name}")

    def look(self, name: str) -> Tensor:
        return cast(Tensor, on_device(self.table, name, self.device))

    @property
    def _graphs(self) -> Graphs:
        assert self.layout is not None
        return Graphs(self.table, self.layout, self.graphs_device)
