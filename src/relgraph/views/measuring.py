"""Running a batch's views through the model, for the columns that compare them with it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.collection import Graphs, layer_columns
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.overlap import edge_overlap
from relgraph.runtime import device_of, exact_float32
from relgraph.views.comparison import Comparison
from relgraph.views.drawing import draw_views, keyed_generators
from relgraph.views.names import OF_ACTIVATIONS, STATISTICS
from relgraph.views.settings import View


def compare_views(
    extractor: GraphExtractor, images: Tensor, graphs: Graphs, views: Sequence[View], key: bytes
) -> dict[str, np.ndarray]:
    """`graphs` are those of `images`, with their layers. If they have no edges, views get none."""
    count, has_edges = len(images), "target" in graphs.table.columns
    on_device = images.to(device_of(extractor.model))
    with exact_float32():
        drawn = list(draw_views(on_device, views, keyed_generators(images, key))) if count else []
    together = extractor.extract(torch.cat(drawn or [on_device]), edges=has_edges, layers=True)
    looks = [
        _Look(together[index * count : (index + 1) * count], on_device.device)
        for index in range(len(views))
    ]
    comparison = Comparison(_Look(graphs, on_device.device), looks)
    names = STATISTICS if has_edges else OF_ACTIVATIONS
    return {f"view_{name}": getattr(comparison, name).cpu().numpy() for name in names}


class _Look:
    def __init__(self, graphs: Graphs, device: torch.device) -> None:
        self.graphs, self.layout, self._device = graphs, graphs.layout, device

    @cached_property
    def activations(self) -> list[Tensor]:
        table = self.graphs.table
        return [self._tensor(table.read(name)) for name in layer_columns(table)]

    @cached_property
    def degree(self) -> Tensor:
        return self._tensor(self.graphs.degree)

    def overlap(self, other: "_Look") -> Tensor:
        return torch.from_numpy(edge_overlap(self.graphs, other.graphs))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._device)
