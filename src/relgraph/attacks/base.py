"""The interface of an attack. Its modules import torch late, so that checking a config is quick."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import field_validator

from relgraph.settings import Positive, Settings

if TYPE_CHECKING:
    from torch import Tensor, nn


class Attack(Settings, ABC):
    """An attack's fields are its parameters in the config.

    One with a field `eps` is held to that bound, in its `norm`.
    """

    norm: ClassVar[Literal["linf", "l2"]] = "linf"
    passes: ClassVar[int] = 100
    """Roughly how many forward passes an image costs, to estimate a job's run time."""
    follows_gradients: ClassVar[bool] = False
    """If so, a model without a usable gradient is refused."""

    @abstractmethod
    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """Return copies in [0, 1] of correctly classified images. Torch is already seeded."""


class LinfAttack(Attack):
    eps: Positive = 8 / 255
    """The largest change to a pixel, on the scale [0, 1]."""

    @field_validator("eps")
    @classmethod
    def _is_on_the_unit_scale(cls, eps: float) -> float:
        if eps > 1:
            raise ValueError(f"pixels lie in [0, 1], so {eps:g} is impossible. Try {eps:g}/255")
        return eps
