"""What a detector's surrogate sees: the attributes of `Inputs`, as tensors with gradients."""

from functools import cached_property

import numpy as np
from torch import Tensor

from relgraph.adaptive.smooth_graphs import SmoothGraphs
from relgraph.detectors.screen import Analyser
from relgraph.views.comparison import Look, summarise
from relgraph.views.drawing import draw_views


class SmoothInputs:
    def __init__(self, analyser: Analyser, images: Tensor, rng: np.random.Generator) -> None:
        self._analyser, self._rng = analyser, rng
        self.images, self.model = images, analyser.extractor.model
        self.graphs = SmoothGraphs(analyser.extractor, images)
        self.logits, self.activations = self.graphs.logits, self.graphs.activations

    def __len__(self) -> int:
        return len(self.images)

    @property
    def node_activations(self) -> Tensor:
        return self.graphs.node_activations

    def view_statistic(self, name: str) -> Tensor:
        """Over freshly drawn views: the attacker knows their kinds, and not the key."""
        return summarise(name, _look(self.graphs), [_look(view) for view in self._views])

    @cached_property
    def _views(self) -> list[SmoothGraphs]:
        drawn = draw_views(self.images, self._analyser.views, [self._rng] * len(self))
        return [SmoothGraphs(self._analyser.extractor, view) for view in drawn]


def _look(graphs: SmoothGraphs) -> Look:
    return Look(graphs.logits, graphs.activations, graphs)
