"""The interface of an attack. It is free of torch, so that checking a config is quick."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from relgraph.attacks.threat import Norm
from relgraph.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor, nn


class AttackSettings(Settings):
    """What is known of an attack without running it."""

    norm: ClassVar[str] = Norm.LINF
    """What a field named `eps` bounds: "linf", "l2", or "l0" for a number of pixels."""
    family: ClassVar[str] = ""
    """Near relations share one, and are left out of fitting together. By default it is alone."""
    passes: ClassVar[int] = 100
    """Roughly how many forward passes an image costs, to estimate a job's run time."""
    follows_gradients: ClassVar[bool] = False
    """Set it if the attack needs gradients, so that a model without any is refused."""
    is_deterministic: ClassVar[bool] = False
    """Set it if a copy depends neither on the seed nor on the other images of its batch."""


class Attack(AttackSettings, ABC):
    """Subclass this to add an attack. Its fields are its parameters in the config."""

    @abstractmethod
    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """Return copies in [0, 1] of correctly classified images. Torch is already seeded."""
