"""Square and AutoAttack, through torchattacks."""

from functools import partial
from typing import cast

import torch
import torchattacks
from torch import Tensor, nn

from relgraph.attacks.built_in import AutoAttackSettings, SquareSettings
from relgraph.attacks.methods.adapters import TorchattacksModel, draw_seed
from relgraph.attacks.methods.base import BuiltInAttack
from relgraph.attacks.threat import MISCLASSIFICATION, Threat

_MAX_TARGETS = 9


def _search_squares(
    model: nn.Module,
    settings: SquareSettings | AutoAttackSettings,
    images: Tensor,
    classes: Tensor,
) -> Tensor:
    height, width = images.shape[-2:]
    attack = torchattacks.Square(
        model,
        eps=settings.eps,
        n_queries=settings.queries,
        # A square over 80% of the area must still fit into an oblong image.
        p_init=0.8 * min(height, width) / max(height, width),
        resc_schedule=isinstance(settings, SquareSettings),
        seed=draw_seed(),
    )
    if isinstance(settings, SquareSettings) and settings.targeted:
        attack.set_mode_targeted_by_label(quiet=True)
    return cast(Tensor, attack(images, classes))


class Square(SquareSettings, BuiltInAttack):
    """Random search that needs no gradients (Andriushchenko et al. 2020)."""

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        return _search_squares(model, self, images, classes)


class AutoAttack(AutoAttackSettings, BuiltInAttack):
    """APGD, targeted APGD, targeted FAB and Square, each on the images that are left.

    From Croce and Hein (2020), with their 100 steps, where torchattacks' own ensemble takes 10.
    """

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        model = TorchattacksModel(model)
        with torch.no_grad():
            n_classes = model(images[:1]).shape[1]
        common = {"eps": self.eps, "steps": self.steps, "seed": draw_seed()}
        targets = {"n_classes": min(n_classes, _MAX_TARGETS + 1)}
        stages = [torchattacks.APGD(model, loss="ce", **common)]
        # The DLR loss reads the third largest logit, and its targeted form the fourth.
        if n_classes == 3:
            stages.append(torchattacks.APGD(model, loss="dlr", **common))
        elif n_classes > 3:
            stages.append(torchattacks.APGDT(model, **common, **targets))
        stages.append(torchattacks.FAB(model, multi_targeted=True, **common, **targets))
        stages.append(partial(_search_squares, model, self))

        result, left = images.clone(), torch.arange(len(images), device=images.device)
        for stage in stages:
            attempt = stage(images[left], classes[left]).detach()
            with torch.no_grad():
                fooled = MISCLASSIFICATION.is_met(model(attempt), classes[left])
            result[left[fooled]] = attempt[fooled]
            if not len(left := left[~fooled]):
                break
        return result
