"""Copies that are made on a second model."""

from typing import Self

from torch import Tensor, nn

from relgraph.attacks.built_in import TransferSettings
from relgraph.attacks.engine.regions import Box, Region
from relgraph.attacks.engine.search import Schedule
from relgraph.attacks.methods.base import Means
from relgraph.attacks.methods.gradient import Searching
from relgraph.attacks.threat import Threat


class Transfer(TransferSettings, Searching):
    """Steps with momentum on varied inputs (Xie et al. 2019). It never asks the attacked model."""

    _surrogate: nn.Module

    def prepared(self, model: nn.Module, means: Means) -> Self:
        assert means.surrogate is not None
        ready = self.model_copy()
        ready._surrogate, ready._targets = means.surrogate, means.surrogate_classes
        return ready

    def source_of_gradients(self, model: nn.Module) -> nn.Module:
        return self._surrogate

    def region(self, images: Tensor) -> Region:
        return Box.around(images, self.eps, random_start=False)

    def schedule(self, images: Tensor) -> Schedule:
        size = self.step_size or 2 * self.crossing_step(self.eps)
        return Schedule.of(images, self.steps, size, momentum=1.0)

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        return super().pursue(self._surrogate, images, classes, threat)
