"""What a detector's surrogate sees: the attributes of `Inputs`, as tensors with gradients."""

from functools import cached_property

import numpy as np
from torch import Tensor

from relgraph.adaptive.smooth_graphs import SmoothGraphs
from relgraph.detectors.screen import Analyser
from relgraph.views.comparison import Comparison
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
        return getattr(self._comparison, name)

    @cached_property
    def _comparison(self) -> Comparison:
        drawn = draw_views(self.images, self._analyser.views, [self._rng] * len(self))
        return Comparison(self.graphs, [SmoothGraphs(self._analyser.extractor, v) for v in drawn])
