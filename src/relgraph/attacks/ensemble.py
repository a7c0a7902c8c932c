"""Square and AutoAttack, through torchattacks."""

from functools import partial
from typing import cast

import torch
import torchattacks
from torch import Tensor, nn

from relgraph.attacks.adapters import TorchattacksModel
from relgraph.attacks.base import Attack
from relgraph.attacks.built_in import AutoAttackSettings, SquareSettings
from relgraph.attacks.threat import MISCLASSIFICATION

_MAX_TARGETS = 9


def _draw_seed() -> int:
    """These attacks reseed torch themselves, so their seed comes from the seeded stream."""
    return int(torch.randint(2**31, ()))


class Square(SquareSettings, Attack):
    """Random search that needs no gradients (Andriushchenko et al. 2020)."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return self._search(model, images, labels, rescales_schedule=True)

    def _search(
        self, model: nn.Module, images: Tensor, labels: Tensor, rescales_schedule: bool
    ) -> Tensor:
        height, width = images.shape[-2:]
        # A square over 80% of the area must still fit into an oblong image.
        area = 0.8 * min(height, width) / max(height, width)
        attack = torchattacks.Square(
            model,
            eps=self.eps,
            n_queries=self.queries,
            p_init=area,
            resc_schedule=rescales_schedule,
            seed=_draw_seed(),
        )
        return cast(Tensor, attack(images, labels))


class AutoAttack(AutoAttackSettings, Square):
    """APGD, targeted APGD, targeted FAB and Square, each on the images that are left.

    From Croce and Hein (2020), with their 100 steps, where torchattacks' own ensemble takes 10.
    """

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        model = TorchattacksModel(model)
        with torch.no_grad():
            n_classes = model(images[:1]).shape[1]
        common = {"eps": self.eps, "steps": self.steps, "seed": _draw_seed()}
        targets = {"n_classes": min(n_classes, _MAX_TARGETS + 1)}
        stages = [torchattacks.APGD(model, loss="ce", **common)]
        # The DLR loss reads the third largest logit, and its targeted form the fourth.
        if n_classes == 3:
            stages.append(torchattacks.APGD(model, loss="dlr", **common))
        elif n_classes > 3:
            stages.append(torchattacks.APGDT(model, **common, **targets))
        stages.append(torchattacks.FAB(model, multi_targeted=True, **common, **targets))
        stages.append(partial(self._search, model, rescales_schedule=False))

        result, left = images.clone(), torch.arange(len(images), device=images.device)
        for stage in stages:
            attempt = stage(images[left], labels[left]).detach()
            with torch.no_grad():
                fooled = MISCLASSIFICATION.is_met(model(attempt), labels[left])
            result[left[fooled]] = attempt[fooled]
            if not len(left := left[~fooled]):
                break
        return result
