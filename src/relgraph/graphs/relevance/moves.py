"""Operations that only move values: relevance goes back to where each came from."""

from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.relevance.rules import NoRuleError, Rule
from relgraph.graphs.relevance.schemes import Scheme
from relgraph.graphs.tracing import placement
from relgraph.graphs.tracing.tape import Call, Value, replaced, tensors_in


class Move(Rule):
    """Works for any such operation, by running it on labels and through autograd."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        moved = [call.args[0], call.args[2]] if call.name == "setitem" else call.args[:1]
        moved = moved or [call.kwargs.get("input", call.kwargs.get("tensors"))]
        found: list[Value] = []
        replaced(moved, Value, found.append)
        if set(found) != set(call.inputs):
            raise NoRuleError("with indices that depend on the input")
        return cls(output, call.inputs)

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        shaped = zip(incoming, (value.shape for value in self.inputs), strict=True)
        labels = [placement.as_tensor(*pair, self.call.device) for pair in shaped]
        return placement.from_tensor(self._move(*labels))

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        anything = [relevance.new_zeros(()).expand(value.shape) for value in self.inputs]
        return pull_back(self._move, anything, relevance)

    def _move(self, *tensors: Tensor) -> Tensor:
        """The call on other tensors, with 0 for the constants that it puts among them."""
        call, given = self.call, dict(zip(self.inputs, tensors, strict=True))

        def substitute(item: Any) -> Tensor:
            if isinstance(item, Value):
                return given[item]
            return tensors[0].new_zeros(()).expand(item.shape) if item.is_floating_point() else item

        args, kwargs = replaced((call.args, call.kwargs), (Value, Tensor), substitute)
        if call.name == "setitem":
            target = args[0].clone()
            target[args[1]] = args[2] if isinstance(args[2], Tensor) else 0
            return cast(Tensor, target)
        if call.name == "pad":
            args, kwargs = args[:3], {key: item for key, item in kwargs.items() if key != "value"}
        # Not the call's own function if that works in place, as `unsqueeze_` does.
        is_in_place = call.function is getattr(Tensor, f"{call.name}_", None)
        function = getattr(Tensor, call.name) if is_in_place else call.function
        return list(tensors_in(function(*args, **kwargs)))[self.output.position]


class Reshape(Move):
    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        return [relevance.reshape(self.inputs[0].shape)]

    def _move(self, *tensors: Tensor) -> Tensor:
        return tensors[0].reshape(self.output.shape)


def pull_back(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], weights: Tensor
) -> list[Tensor]:
    """The gradient of a function at `inputs`, with its outputs weighted."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        tracked = [tensor.detach().requires_grad_() for tensor in inputs]
        outputs = function(*tracked)
    return list(torch.autograd.grad(outputs, tracked, weights, create_graph=differentiable))
