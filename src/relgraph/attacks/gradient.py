"""FGSM, BIM and PGD, through torchattacks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from relgraph.attacks.base import Attack, LinfAttack
from relgraph.settings import Count, Positive

if TYPE_CHECKING:
    from torch import Tensor, nn


def _run(name: str, model: nn.Module, images: Tensor, labels: Tensor, **options: Any) -> Tensor:
    import torchattacks

    from relgraph.attacks.mended import Unsaturated

    return getattr(torchattacks, name)(Unsaturated(model, labels), **options)(images, labels)


def _schedule(eps: float, steps: int, step_size: float | None) -> dict[str, float]:
    # Madry et al.'s step crosses the ball from any start.
    return {"eps": eps, "steps": steps, "alpha": step_size or 2.5 * eps / steps}


class Fgsm(LinfAttack):
    """One step of size ε along the gradient's sign (Goodfellow et al. 2015)."""

    passes: ClassVar[int] = 3
    follows_gradients: ClassVar[bool] = True

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return _run("FGSM", model, images, labels, eps=self.eps)


class Bim(LinfAttack):
    """Repeated FGSM from the image itself (Kurakin et al. 2017)."""

    follows_gradients: ClassVar[bool] = True
    steps: Count = 20
    step_size: Positive | None = None

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return _run("BIM", model, images, labels, **_schedule(self.eps, self.steps, self.step_size))


class Pgd(Bim):
    """Repeated FGSM from a random start (Madry et al. 2018)."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return _run("PGD", model, images, labels, **_schedule(self.eps, self.steps, self.step_size))


class PgdL2(Attack):
    """PGD with normalised steps in an L2 ball."""

    norm: ClassVar[Literal["l2"]] = "l2"
    follows_gradients: ClassVar[bool] = True
    eps: Positive = 0.5
    steps: Count = 20
    step_size: Positive | None = None

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        schedule = _schedule(self.eps, self.steps, self.step_size)
        return _run("PGDL2", model, images, labels, **schedule)
