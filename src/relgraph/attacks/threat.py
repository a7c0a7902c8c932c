"""What an attacker may change, and what counts as success."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol, Self

from relgraph.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

ROUNDING = 1e-5
"""By how much a change in float32 may exceed its budget."""


class Norm(StrEnum):
    L0 = "l0"
    """The number of pixels that change, in any channel."""
    L2 = "l2"
    LINF = "linf"

    def sizes(self, changes: Tensor) -> Tensor:
        """One for each image."""
        if self is Norm.L0:
            return (changes.abs() > ROUNDING).any(1).flatten(1).sum(1).float()
        sizes: Tensor = changes.flatten(1).norm({"l2": 2, "linf": math.inf}[self], dim=1)
        return sizes


class Criterion(Protocol):
    """`classes` has each image's label, or its target where the attack has one."""

    def is_met(self, logits: Tensor, classes: Tensor) -> Tensor: ...

    def margin(self, logits: Tensor, classes: Tensor) -> Tensor:
        """How far each copy is from success, with gradients. It is negative past that point."""


class Misclassification:
    """Any class but the label."""

    def is_met(self, logits: Tensor, classes: Tensor) -> Tensor:
        return logits.argmax(1) != classes

    def margin(self, logits: Tensor, classes: Tensor) -> Tensor:
        others = logits.scatter(1, classes[:, None], -math.inf)
        return logits.gather(1, classes[:, None])[:, 0] - others.amax(1)


class Targeting:
    """One class that was chosen beforehand."""

    def is_met(self, logits: Tensor, classes: Tensor) -> Tensor:
        return logits.argmax(1) == classes

    def margin(self, logits: Tensor, classes: Tensor) -> Tensor:
        return -MISCLASSIFICATION.margin(logits, classes)


MISCLASSIFICATION, TARGETING = Misclassification(), Targeting()


def log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    rivals = logits.scatter(1, classes[:, None], -math.inf).logsumexp(1)
    return logits.gather(1, classes[:, None])[:, 0] - rivals


@dataclass(frozen=True)
class Threat:
    norm: Norm = Norm.LINF
    eps: float | None = None
    """None for an attack that seeks the smallest change."""
    criterion: Criterion = MISCLASSIFICATION
    confidence: float = 0.0
    """The margin in logits that the attack seeks beyond success."""
    levels: int | None = None
    """Pixels are multiples of 1 / `levels`, such as 255. None leaves them floats."""

    @property
    def is_targeted(self) -> bool:
        return self.criterion is TARGETING

    def on_grid(self, levels: int | None) -> Self:
        """With an L∞ budget cut down to whole steps, so that rounding stays within it."""
        if levels is None or self.eps is None or self.norm is Norm.L0:
            return replace(self, levels=levels)
        if not (n_steps := math.floor(self.eps * levels * (1 + ROUNDING))):
            raise InputError(
                f"an ε of {self.eps:g} allows no change to pixels that move in steps of "
                f"1/{levels}. Raise it, or set `quantize: false`"
            )
        eps = n_steps / levels if self.norm is Norm.LINF else self.eps
        return replace(self, eps=eps, levels=levels)

    def check_budget(self, changes: Tensor, what: str) -> None:
        largest = float(self.norm.sizes(changes).max())
        if self.eps is not None and largest > self.eps * (1 + ROUNDING) + ROUNDING:
            raise InputError(
                f"{what} changes an image by {largest:g} in {self.norm}, above its ε of "
                f"{self.eps:g}"
            )
