"""The model as torchattacks should see it."""

from typing import Self, cast

import torch
from torch import Tensor, nn


class TorchattacksModel(nn.Module):
    """Gives contiguous input gradients, since torchattacks calls `.view` on them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.training = False

    def train(self, mode: bool = True) -> Self:
        """torchattacks calls `eval`, which some modules override to change their weights."""
        return self

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad:
            images = images.view_as(images)
            images.register_hook(lambda gradient: gradient.contiguous())
        return cast(Tensor, self.model(images))


def draw_seed() -> int:
    """Some attacks reseed torch themselves, so their seed comes from the seeded stream."""
    return int(torch.randint(2**31, ()))
