"""How relevance crosses the operations that make no nodes of their own."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.tape import Call, Value

NO_NODE = -1
# Added to every |z|, so that where all are zero the shares are equal and nothing is lost.
TINY = 1e-12


class NoRuleError(Exception):
    """Raised while choosing a rule. The message completes the operation's name."""


@dataclass(eq=False)
class Rule:
    """Passes relevance through unchanged, as activations, gates and lone BatchNorms do."""

    output: Value
    inputs: list[Value]

    @property
    def call(self) -> Call:
        assert self.output.call is not None
        return self.output.call

    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        """The node behind each index of the output's second axis, from those of the inputs."""
        return incoming[0]

    def backward(self, relevance: Tensor) -> list[Tensor]:
        return [relevance]


class Reshape(Rule):
    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        return np.repeat(incoming[0], self.output.shape[1] // self.inputs[0].shape[1])

    def backward(self, relevance: Tensor) -> list[Tensor]:
        return [relevance.reshape(self.inputs[0].shape)]


class Concatenate(Rule):
    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(incoming)

    def backward(self, relevance: Tensor) -> list[Tensor]:
        return list(relevance.split([value.shape[1] for value in self.inputs], dim=1))


class MaxPool(Rule):
    """Routes relevance to the winner."""

    def backward(self, relevance: Tensor) -> list[Tensor]:
        inputs = channels_last(self.inputs[0].read())
        return [_pull_back(self.call, inputs, relevance)]


class Average(Rule):
    """Shares relevance by |z| / Σ|z|, which conserves it even where summands cancel."""

    def backward(self, relevance: Tensor) -> list[Tensor]:
        sizes = self.inputs[0].read().abs() + TINY
        return [sizes * _pull_back(self.call, sizes, relevance / self.call.apply(sizes))]


class Move(Rule):
    """Takes relevance back to where padding or indexing got each value from."""

    def backward(self, relevance: Tensor) -> list[Tensor]:
        anything = relevance.new_empty(self.inputs[0].shape)
        return [_pull_back(self.call, anything, relevance)]


class Pad(Move):
    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        start = 2 * (len(self.output.shape) - 2)
        before, after = [*self.call.argument(1, "pad")[start : start + 2], 0, 0][:2]
        return np.pad(incoming[0], (before, after), constant_values=NO_NODE)


class Index(Move):
    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        return incoming[0][selected_channels(self.call).cpu().numpy()]


def selected_channels(call: Call) -> Tensor:
    """The input channel behind each output channel of an indexing operation."""
    shape = call.inputs[0].shape
    indices = [item for item in (*call.args, *call.kwargs.values()) for item in _flat(item)]
    device = next((item.device for item in indices if isinstance(item, Tensor)), "cpu")
    channels = torch.arange(shape[1], device=device).reshape(-1, *[1] * (len(shape) - 2))
    picked = call.apply(channels.expand(shape))[0]
    picked = picked.reshape(len(picked), -1)
    if (picked != picked[:, :1]).any():
        raise NoRuleError("that puts several nodes into one channel")
    return picked[:, 0]


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _flat(argument: object) -> tuple[object, ...]:
    return argument if isinstance(argument, tuple) else (argument,)


def _pull_back(call: Call, inputs: Tensor, weights: Tensor) -> Tensor:
    """The gradient of the call at `inputs`, with its outputs weighted."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        tracked = inputs.detach().requires_grad_()
        outputs = call.apply(tracked)
    return torch.autograd.grad(outputs, tracked, weights, create_graph=differentiable)[0]
