"""Two classes from a network that gives one logit z: they get −z/2 and z/2."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from relgraph.runtime import logits_of
from relgraph.runtime.features import WeightedLayers


def may_give_one_logit(network: nn.Module) -> bool:
    return any(isinstance(m, nn.Linear) and m.out_features == 1 for m in network.modules())


def as_two_classes(logits: Any) -> Any:
    """Anything but one logit for each image comes back as it is."""
    if not _is_single(logits):
        return logits
    half = logits.reshape(-1, 1) / 2
    return torch.cat([-half, half], 1)


def run_with_two_outputs(network: nn.Module, inputs: Tensor) -> Any:
    """With a last dense layer of two outputs, so that each class has relevance of its own."""
    with _LastOutput(len(inputs)) as layers:
        logits = logits_of(network(inputs))
    is_last = _is_single(logits) and any(t is layers.output for t in (logits, logits._base))
    if not is_last or logits._version or layers.found[-1].inputs.ndim != 2:
        return as_two_classes(logits)
    features, weight, bias = layers.found[-1]
    halves = (None if own is None else torch.cat([-own, own]) / 2 for own in (weight, bias))
    return functional.linear(features, *halves)  # type: ignore[arg-type]


def _is_single(logits: object) -> bool:
    return isinstance(logits, Tensor) and logits.shape[1:] in ((), (1,))


class _LastOutput(WeightedLayers):
    output: object = NotImplemented

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        n_before, result = len(self.found), super().__torch_function__(func, types, args, kwargs)
        if len(self.found) > n_before and not result.is_inference():
            self.output = result
        return result
