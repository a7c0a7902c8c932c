"""What a detector's surrogate sees: the attributes of `Inputs`, as tensors with gradients."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.adaptive.smooth_graphs import SmoothGraphs
from relgraph.attacks.threat import TARGETING
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.views.comparison import Comparison
from relgraph.views.drawing import draw_views

_LEAD = 0.5


class SmoothInputs:
    def __init__(
        self, extractor: EvidenceExtractor, images: Tensor, rng: np.random.Generator
    ) -> None:
        self._extractor, self._rng = extractor, rng
        self._looks: dict[str, Tensor] = {}
        self.images, self.model = images, extractor.model
        has_graphs = "graphs" in extractor.needs
        tape = self.graphs.trace.tape if has_graphs else extractor.activations.trace(images)
        self.logits = tape.logits
        self.activations = extractor.activations.layers(tape, images.shape[1:])

    def pretend(self, classes: Tensor) -> None:
        """That these are predicted, so that a score's gradient leads to them and not away."""
        lack = (TARGETING.margin(self.logits, classes).detach() + _LEAD).relu()
        lack = lack * (self.logits.argmax(1) != classes)
        self.logits = self.logits.scatter_add(1, classes[:, None], lack[:, None])

    @property
    def witness(self) -> nn.Module:
        assert self._extractor.second_model is not None
        return self._extractor.second_model

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def graphs(self) -> SmoothGraphs:
        return SmoothGraphs(self._extractor.graphs, self.images)

    @cached_property
    def node_activations(self) -> Tensor:
        return self.graphs.trace.network.node_activations()

    def view_statistic(self, name: str) -> Tensor:
        """Over freshly drawn views: the attacker knows their kinds, and not the key."""
        return cast(Tensor, getattr(self._comparison, name))

    def look(self, name: str) -> Tensor:
        if name not in self._looks:
            self._looks[name] = self._extractor.look(name, self.images)
        return self._looks[name]

    @property
    def degrees(self) -> Sequence[Tensor]:
        return torch.split(self.graphs.degree, self.graphs.layout.measured_sizes, 1)

    def overlap(self, other: Self) -> Tensor:
        return self.graphs.overlap(other.graphs)

    @cached_property
    def _comparison(self) -> Comparison["SmoothInputs"]:
        drawn = draw_views(self.images, self._extractor.views, [self._rng] * len(self))
        # A copy, since a cycle would hold every activation until the garbage collector ran.
        return Comparison(
            copy.copy(self), [SmoothInputs(self._extractor, v, self._rng) for v in drawn]
        )
