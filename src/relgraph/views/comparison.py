"""The statistics that compare an input with its views, in differentiable torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.collection import Graphs, layer_columns
from relgraph.graphs.extractor import GraphExtractor
from relgraph.views.drawing import draw_views, keyed_generators
from relgraph.views.overlap import edge_overlap
from relgraph.views.settings import View

STATISTICS = (
    "logits",
    "activation_distance",
    "activation_change",
    "degree_distance",
    "degree_change",
    "edge_overlap",
)


@dataclass(frozen=True)
class Look:
    """What the model makes of a batch. `graphs` has a `layout`, a `degree` and an `overlap`."""

    logits: Tensor
    activations: list[Tensor]
    graphs: Any


def summarise(name: str, original: Look, views: Sequence[Look]) -> Tensor:
    """A `_change` is the original minus the views' mean. The others have an entry for each view."""
    if name == "logits":
        return torch.stack([view.logits for view in views], 1)
    if name == "edge_overlap":
        return torch.stack([original.graphs.overlap(view.graphs) for view in views], 1)
    if name.startswith("degree"):
        layout = original.graphs.layout
        sizes = layout.sizes[: layout.n_measured_layers]
        own, *others = (look.graphs.degree for look in (original, *views))
    else:
        sizes = [layer.shape[1] for layer in original.activations]
        own, *others = (torch.cat(look.activations, 1) for look in (original, *views))
    seen = torch.stack(others, 1)
    if name.endswith("change"):
        return own - seen.mean(1)
    gaps, scales = (own[:, None] - seen) ** 2, own[:, None] ** 2 + seen**2
    layers = zip(gaps.split(sizes, 2), scales.split(sizes, 2), strict=True)
    return torch.stack([gap.sum(2) / (scale.sum(2) + 1e-6) for gap, scale in layers], 2)


def compare_views(
    extractor: GraphExtractor, images: Tensor, graphs: Graphs, views: Sequence[View], key: bytes
) -> dict[str, np.ndarray]:
    """`graphs` are those of `images`, with their activations."""
    count = len(images)
    drawn = list(draw_views(images, views, keyed_generators(images, key))) if count else [images]
    together = extractor(torch.cat(drawn), activations=True)
    looks = [_look(together[index * count : (index + 1) * count]) for index in range(len(views))]
    original = _look(graphs)
    return {f"view_{name}": summarise(name, original, looks).numpy() for name in STATISTICS}


class _ExactGraphs:
    def __init__(self, graphs: Graphs) -> None:
        self.graphs, self.layout = graphs, graphs.layout
        self.degree = torch.from_numpy(graphs.degree.astype(np.float32))

    def overlap(self, other: "_ExactGraphs") -> Tensor:
        return torch.from_numpy(edge_overlap(self.graphs, other.graphs))


def _look(graphs: Graphs) -> Look:
    layers = [torch.from_numpy(graphs.table.read(name)) for name in layer_columns(graphs.table)]
    return Look(layers[-1], layers, _ExactGraphs(graphs))
