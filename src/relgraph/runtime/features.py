"""What enters a model's weighted layers, seen from outside, so that it works on any model."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from relgraph.runtime import device_of


class Layer(NamedTuple):
    inputs: Tensor
    weight: Tensor
    bias: Tensor | None


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor
    """What enters the last weighted layer. They are the logits, where that is not seen."""


class WeightedLayers(TorchFunctionMode):
    """Notes each dense layer and convolution that is called on a batch of `count` images."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count, self.found = count, list[Layer]()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (functional.linear, functional.conv2d):
            given = dict(zip(("input", "weight", "bias"), args, strict=False)) | (kwargs or {})
            if len(given["input"]) == self._count:
                self.found.append(Layer(given["input"], given["weight"], given.get("bias")))
        return func(*args, **(kwargs or {}))


def with_features(model: nn.Module, images: Tensor) -> Outputs:
    with WeightedLayers(len(images)) as layers:
        logits = model(images).float()
    return Outputs(logits, layers.found[-1].inputs.flatten(1).float() if layers.found else logits)


def batched_features(model: nn.Module, batches: Iterable[Tensor]) -> Outputs:
    """On the model's device."""
    found = [with_features(model, batch.to(device_of(model))) for batch in batches]
    return Outputs(*map(torch.cat, zip(*found, strict=True)))
