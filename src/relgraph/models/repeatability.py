"""Refusing a model whose output is no function of the image alone."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from relgraph.errors import InputError
from relgraph.runtime import predict_logits, seeded

TOLERANCE = 1e-3  # of the logits' range: above rounding on any device
_MOST_IMAGES = 12


def refuse_batch_statistics(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if isinstance(module, _BatchNorm) and module.running_mean is None:
            raise InputError(
                f"the BatchNorm `{name}` keeps no running statistics, so an image's logits depend "
                "on the others in its batch. Train it with track_running_stats=True"
            )


def refuse_unrepeatable(model: nn.Module, images: Tensor, batch: int) -> None:
    images = images[: min(max(batch, 2), _MOST_IMAGES)]
    kept = max(1, len(images) // 2)
    among_others = torch.cat([images[:kept], 1 - images[kept:]])
    with seeded(0):  # which only spares the caller's random state
        first, again, beside = (
            predict_logits(model, own, len(own)) for own in (images, images, among_others)
        )
    rounding = TOLERANCE * float(first.max() - first.min())
    if (gap := float((again - first).abs().max())) > rounding:
        raise InputError(
            f"the model's output is not repeatable: the same images give logits that differ by up "
            f"to {gap:.3g}. Turn off the dropout, noise or state that it keeps in evaluation mode"
        )
    if (gap := float((beside - first)[:kept].abs().max())) > rounding:
        raise InputError(
            f"the model's output is not repeatable: an image's logits move by up to {gap:.3g} "
            "with the others in its batch. It must use no statistics of the batch"
        )
