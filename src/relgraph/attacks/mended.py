"""The model as torchattacks should see it."""

import torch
from torch import Tensor, nn


class Mended(nn.Module):
    """Gives contiguous input gradients, since torchattacks calls `.view` on them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.training = False

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad:
            images = images.view_as(images)
            images.register_hook(lambda gradient: gradient.contiguous())
        return self.model(images)


class Unsaturated(Mended):
    """Keeps the direction of the cross-entropy's gradient where the model is very sure.

    In float32 that gradient loses the true class at a logit gap of 17, and PGDL2's step fades
    long before. Attacks that use its sign or direction alone are otherwise unchanged.
    """

    def forward(self, images: Tensor) -> Tensor:
        logits = super().forward(images).double()
        if logits.requires_grad:
            top = logits.argmax(1, keepdim=True)
            logits.register_hook(lambda gradient: _rescale(gradient, top))
        return logits


def _rescale(gradient: Tensor, top: Tensor) -> Tensor:
    # Each row sums to 0, which restores the entry that was rounded away.
    others = gradient.scatter(1, top, 0.0)
    gradient = others.scatter(1, top, -others.sum(1, keepdim=True))
    return gradient / gradient.abs().amax(1, keepdim=True).clamp_min(torch.finfo(torch.double).tiny)
