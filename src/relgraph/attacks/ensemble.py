"""Square and AutoAttack, through torchattacks."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from relgraph.attacks.base import LinfAttack
from relgraph.settings import Count

if TYPE_CHECKING:
    from torch import Tensor, nn

_MAX_TARGETS = 9


def _draw_seed() -> int:
    """These attacks reseed torch themselves, so their seed comes from the seeded stream."""
    import torch

    return int(torch.randint(2**31, ()))


class Square(LinfAttack):
    """Random search that needs no gradients (Andriushchenko et al. 2020)."""

    passes: ClassVar[int] = 3000
    queries: Count = 5000

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return self._search(model, images, labels, rescales_schedule=True)

    def _search(
        self, model: nn.Module, images: Tensor, labels: Tensor, rescales_schedule: bool
    ) -> Tensor:
        import torchattacks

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
        return attack(images, labels)


class AutoAttack(Square):
    """APGD, targeted APGD, targeted FAB and Square, each on the images that are left.

    From Croce and Hein (2020), with their 100 steps, where torchattacks' own ensemble takes 10.
    """

    passes: ClassVar[int] = 6000
    follows_gradients: ClassVar[bool] = True
    steps: Count = 100

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        import torch
        import torchattacks

        from relgraph.attacks.mended import Mended

        model = Mended(model)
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
                fooled = model(attempt).argmax(1) != labels[left]
            result[left[fooled]] = attempt[fooled]
            if not len(left := left[~fooled]):
                break
        return result
