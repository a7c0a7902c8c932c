"""Refusing a model that would only look robust, because attacks get no signal from it."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from relgraph.attacks.threat import MISCLASSIFICATION
from relgraph.errors import InputError

_MOST_IMAGES = 16
_LEAST_SLOPE = 0.05
# By the names of autograd's nodes. A softsign shows only as its Abs.
_ALWAYS_SATURATE = {"Softmax", "Abs"}
_MAY_SATURATE = {
    *("Sigmoid", "Hardsigmoid", "LogSigmoid", "Tanh", "Hardtanh", "Erf", "Atan", "Exp"),
    *("Clamp", "ClampMin", "ClampMax", "Relu", "Softplus", "Elu", "Gelu", "Silu"),
}
_LAYERS = {"Addmm", "Mm", "Bmm", "Baddbmm", "Linear", "Convolution", "Cdist"}


def refuse_masked_gradients(
    model: nn.Module, images: Tensor, labels: Tensor, follows_gradients: bool
) -> None:
    tracked, labels = images[:_MOST_IMAGES].clone().requires_grad_(), labels[:_MOST_IMAGES]
    logits = model(tracked.clone())
    gradient, saturated = None, list[str]()
    if logits.requires_grad:
        for node in _after_the_last_layer(logits):
            if _name(node) in _ALWAYS_SATURATE | _MAY_SATURATE:
                node.register_hook(partial(_note_saturation, _name(node), logits.shape, saturated))
        # With a little of every class, since an attack may turn to any of them.
        goal = MISCLASSIFICATION.margin(logits, labels).sum() + logits.mean()
        (gradient,) = torch.autograd.grad(goal, tracked, allow_unused=True)
    if saturated:
        raise InputError(
            f"the model's outputs saturate in a final {saturated[0].lower()}, which weakens "
            "attacks and makes it look robust. Return the logits from before that step"
        )
    sizes = torch.zeros(len(tracked)) if gradient is None else gradient.flatten(1).abs().amax(1)
    n_masked = int((~sizes.isfinite() | (sizes == 0)).sum())
    if follows_gradients and n_masked >= max(min(len(tracked), 2), len(tracked) / 4):
        raise InputError(
            f"the model's gradient is zero, NaN or missing for {n_masked} of {len(tracked)} "
            "images, so this attack would make it look robust. Take any rounding, `detach` or "
            "`no_grad` out of its forward pass, or attack with `square`, which needs no gradient"
        )


def _after_the_last_layer(logits: Tensor) -> Iterator[Node]:
    queue = [logits.grad_fn]
    seen = set()
    while queue:
        node = queue.pop()
        if node is not None and node not in seen and _name(node) not in _LAYERS:
            seen.add(node)
            yield node
            queue += [earlier for earlier, _ in node.next_functions]


def _name(node: Node) -> str:
    return re.sub(r"Backward\d*$", "", node.name())


def _note_saturation(
    name: str,
    shape: torch.Size,
    found: list[str],
    before: Sequence[Tensor],
    after: Sequence[Tensor],
) -> None:
    """Only steps on the classes' scores count, and not a ReLU on maps that are then pooled."""
    if before[0] is None or after[0].squeeze().ndim > 2:
        return
    if shape[1] in after[0].shape[1:] or (shape[1] == 2 and after[0].numel() == shape[0]):
        is_flat = before[0].abs() < _LEAST_SLOPE * after[0].abs()
        if name in _ALWAYS_SATURATE or is_flat.any():
            found.append(name)
