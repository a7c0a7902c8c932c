"""What the built-in attacks have beyond a plug-in's interface."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from relgraph.attacks.base import Attack
from relgraph.attacks.built_in import threat_of
from relgraph.attacks.threat import Threat
from relgraph.storage.tables import Table


@dataclass(frozen=True)
class Means:
    """What an attacker owns, beside access to the model."""

    examples: Table
    """Labelled images, on which no detector is fitted, calibrated or tested."""
    surrogate: nn.Module | None = None
    """A second model, whose outputs are in the order of the first one's."""
    surrogate_classes: Sequence[int] | None = None
    """The outputs that it shares with the first, unless those are all."""


class BuiltInAttack(Attack):
    _targets: Sequence[int] | None = None
    """The classes that it can aim at, unless those are all."""

    def prepared(self, model: nn.Module, means: Means) -> Self:
        """With all that it works out once, before the first batch. Torch is already seeded."""
        return self

    def source_of_gradients(self, model: nn.Module) -> nn.Module:
        return model

    @abstractmethod
    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        """As `perturb`, with the classes that the threat's criterion takes."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return self.pursue(model, images, labels, threat_of(self))

    def draw_targets(self, labels: Tensor, n_classes: int) -> Tensor:
        """A wrong class for each image, at random. It is the label where no other is possible."""
        possible = torch.tensor(self._targets or range(n_classes))
        chances = torch.rand(len(labels), len(possible)) - (possible == labels[:, None]).float()
        return possible[chances.argmax(1)]
