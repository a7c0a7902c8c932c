"""FGSM, BIM and PGD, through torchattacks."""

from typing import ClassVar, cast

import torchattacks
from torch import Tensor, nn

from relgraph.attacks.adapters import Unsaturated
from relgraph.attacks.base import Attack
from relgraph.attacks.built_in import FgsmSettings, PgdL2Settings, PgdSettings, StepSettings


class Fgsm(FgsmSettings, Attack):
    """One step of size ε along the gradient's sign (Goodfellow et al. 2015)."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return cast(Tensor, torchattacks.FGSM(Unsaturated(model, labels), self.eps)(images, labels))


class _Iterative(StepSettings, Attack):
    algorithm: ClassVar[type]

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        # Madry et al.'s step crosses the ball from any start.
        step_size = self.step_size or 2.5 * self.eps / self.steps
        attack = self.algorithm(Unsaturated(model, labels), self.eps, step_size, self.steps)
        return cast(Tensor, attack(images, labels))


class Bim(PgdSettings, _Iterative):
    """Repeated FGSM from the image itself (Kurakin et al. 2017)."""

    algorithm, is_deterministic = torchattacks.BIM, True


class Pgd(PgdSettings, _Iterative):
    """Repeated FGSM from a random start (Madry et al. 2018)."""

    algorithm = torchattacks.PGD


class PgdL2(PgdL2Settings, _Iterative):
    """PGD with normalised steps in an L2 ball."""

    algorithm = torchattacks.PGDL2
