"""What an attacker may change, and what counts as success."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol, Self

from relgraph.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

_ROUNDING = 1e-5


class Norm(StrEnum):
    L2 = "l2"
    LINF = "linf"

    def sizes(self, changes: Tensor) -> Tensor:
        """One for each image."""
        sizes: Tensor = changes.flatten(1).norm({"l2": 2, "linf": math.inf}[self], dim=1)
        return sizes


class Criterion(Protocol):
    def is_met(self, logits: Tensor, labels: Tensor) -> Tensor: ...

    def margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        """How far each copy is from success, with gradients. It is negative past that point."""


class Misclassification:
    """Any class but the label."""

    def is_met(self, logits: Tensor, labels: Tensor) -> Tensor:
        return logits.argmax(1) != labels

    def margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        others = logits.scatter(1, labels[:, None], -math.inf)
        return logits.gather(1, labels[:, None])[:, 0] - others.amax(1)


MISCLASSIFICATION = Misclassification()


@dataclass(frozen=True)
class Threat:
    norm: Norm = Norm.LINF
    eps: float | None = None
    """None for an attack that seeks the smallest change."""
    criterion: Criterion = MISCLASSIFICATION

    @classmethod
    def of(cls, attack: object) -> Self:
        """By its `norm` and `eps`, which is all that a plug-in has to declare."""
        return cls(Norm(getattr(attack, "norm", cls.norm)), getattr(attack, "eps", None))

    def check_budget(self, changes: Tensor, what: str) -> None:
        largest = float(self.norm.sizes(changes).max())
        if self.eps is not None and largest > self.eps * (1 + _ROUNDING) + _ROUNDING:
            raise InputError(
                f"{what} changes an image by {largest:g} in {self.norm}, above its ε of "
                f"{self.eps:g}"
            )
