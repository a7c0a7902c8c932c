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


class Unsaturated(TorchattacksModel):
    """Keeps the direction of the cross-entropy's gradient where the model is very sure.

    In float32 that gradient loses the true class at a logit gap of 17, and PGDL2's step fades
    long before. Attacks that use its sign or direction alone are otherwise unchanged.
    """

    def __init__(self, model: nn.Module, labels: Tensor) -> None:
        super().__init__(model)
        self._labels = labels[:, None]

    def forward(self, images: Tensor) -> Tensor:
        logits = super().forward(images)
        if logits.requires_grad:
            # The gradient p − onehot, divided by 1 − p[label].
            rivals = logits.detach().scatter(1, self._labels, -torch.inf).softmax(1)
            logits.register_hook(lambda _: rivals.scatter(1, self._labels, -1.0))
        return logits
