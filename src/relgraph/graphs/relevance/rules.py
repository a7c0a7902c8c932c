"""How relevance crosses the operations that make no nodes of their own."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.tape import Call, Value, tensors_in

NO_NODE = -1
# Added to every |z|, so that where all are zero the shares are equal and nothing is lost.
TINY = 1e-12


class NoRuleError(Exception):
    """Raised while choosing a rule. The message completes the operation's name."""


@dataclass(eq=False)
class Rule:
    """Passes relevance through unchanged, as activations do. Other rules override its methods."""

    output: Value
    inputs: list[Value]
    reads_inputs: ClassVar[bool] = False
    """If so, the forward pass keeps the operation's inputs for `Value.read`."""

    @classmethod
    def node_axis(cls, call: Call, shape: tuple[int, ...]) -> int:
        """Which axis of the call's output, which has this shape, holds the nodes."""
        return call.inputs[0].axis

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        """The rule for one recorded call, or NoRuleError where its arguments allow none."""
        if len(call.inputs) != 1:
            raise NoRuleError
        rule = cls(output, call.inputs)
        rule.check()
        return rule

    def check(self) -> None:
        """What `match` asks of a call with one input."""

    @property
    def call(self) -> Call:
        assert self.output.call is not None
        return self.output.call

    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        """The node behind each of the output's channels, from those of the inputs."""
        return incoming[0]

    def backward(self, relevance: Tensor) -> list[Tensor]:
        """Each input's relevance, in its shape."""
        return [relevance]


class BatchNorm(Rule):
    """One that is not folded into a weighted layer."""

    def check(self) -> None:
        if self.call.argument(5, "training"):
            raise NoRuleError("with batch statistics")


class FinalSoftmax(Rule):
    def check(self) -> None:
        if not self.output.is_output:
            raise NoRuleError
        if self.call.name == "softmax":
            raise NoRuleError("as the last step (the model must return logits)")


class Gate(Rule):
    """Of a product's two factors, the gated signal gets everything."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        whole = [value for value in two_inputs(output, call) if value.shape == output.shape]
        signals = [value for value in whole if len(whole) == 1 or not _is_gate(value)]
        if len(signals) != 1 or signals[0].axis != output.axis:
            raise NoRuleError("of two signals, neither of them a gate")
        return cls(output, signals)


class Reshape(Rule):
    @classmethod
    def node_axis(cls, call: Call, shape: tuple[int, ...]) -> int:
        leading = math.prod(call.inputs[0].shape[: call.inputs[0].axis])
        return next((at for at in range(1, len(shape)) if math.prod(shape[:at]) == leading), 1)

    def check(self) -> None:
        before, after = self.inputs[0], self.output
        leading = {math.prod(value.shape[: value.axis]) for value in (before, after)}
        if len(leading) > 1 or after.n_channels % before.n_channels:
            raise NoRuleError("that puts several nodes into one channel")

    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        return np.repeat(incoming[0], self.output.n_channels // self.inputs[0].n_channels)

    def backward(self, relevance: Tensor) -> list[Tensor]:
        return [relevance.reshape(self.inputs[0].shape)]


class Concatenate(Rule):
    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        parts = list(call.argument(0, "tensors"))
        if not all(isinstance(part, Value) for part in parts):
            raise NoRuleError("with a constant")
        if sum(part.n_channels for part in parts if part.axis == output.axis) != output.n_channels:
            raise NoRuleError("along another axis than the channels")
        return cls(output, parts)

    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(incoming)

    def backward(self, relevance: Tensor) -> list[Tensor]:
        return list(relevance.split([value.n_channels for value in self.inputs], self.output.axis))


class Pooling(Rule):
    """Combines positions: in windows of a map, or along the axes that a reduction names."""

    reads_inputs = True

    @classmethod
    def node_axis(cls, call: Call, shape: tuple[int, ...]) -> int:
        before = call.inputs[0]
        dropped = _pooled_axes(call) if len(shape) < len(before.shape) else set()
        return before.axis - len(dropped & set(range(1, before.axis)))

    def check(self) -> None:
        if _pooled_axes(self.call) & {0, self.inputs[0].axis}:
            raise NoRuleError("over channels")
        if self.call.name == "interpolate" and self.call.argument(3, "mode") == "bicubic":
            raise NoRuleError("in bicubic mode")


class Maximum(Pooling):
    """Routes relevance to the winner."""

    def backward(self, relevance: Tensor) -> list[Tensor]:
        return [_pull_back(self.call, channels_last(self.inputs[0].read()), relevance)]


class Average(Pooling):
    """Shares relevance by |z| / Σ|z|, which conserves it even where summands cancel."""

    def backward(self, relevance: Tensor) -> list[Tensor]:
        sizes = self.inputs[0].read().abs() + TINY
        return [sizes * _pull_back(self.call, sizes, relevance / self.call.apply(sizes))]


class Move(Rule):
    """Takes relevance back to where the operation got each value from."""

    def backward(self, relevance: Tensor) -> list[Tensor]:
        anything = relevance.new_empty(self.inputs[0].shape)
        return [_pull_back(self.call, anything, relevance)]


class Pad(Move):
    def check(self) -> None:
        if min(self._from_the_channels_on) < 0:
            raise NoRuleError

    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        return np.pad(incoming[0], self._from_the_channels_on[:2], constant_values=NO_NODE)

    @property
    def _from_the_channels_on(self) -> list[int]:
        """Torch lists the padding from the last axis to the first."""
        start = 2 * (len(self.output.shape) - 1 - self.output.axis)
        return [*self.call.argument(1, "pad")[start:], 0, 0]


class Index(Move):
    channels: Tensor
    """The input channel behind each output channel."""

    @classmethod
    def node_axis(cls, call: Call, shape: tuple[int, ...]) -> int:
        """As for `tokens[:, 0]`. Where positions after the nodes were dropped, `check` refuses."""
        before = call.inputs[0]
        return max(1, before.axis - max(0, len(before.shape) - len(shape)))

    def check(self) -> None:
        before, arguments = self.inputs[0], (*self.call.args, *self.call.kwargs.values())
        device = next(tensors_in(arguments), torch.empty(0)).device
        channels = torch.arange(before.n_channels, device=device)
        channels = channels.reshape(-1, *[1] * (len(before.shape) - 1 - before.axis))
        picked = self.call.apply(channels.expand(before.shape)).movedim(self.output.axis, 1)[0]
        picked = picked.reshape(len(picked), -1)
        if (picked != picked[:, :1]).any():
            raise NoRuleError("that puts several nodes into one channel")
        self.channels = picked[:, 0]

    def nodes(self, incoming: list[np.ndarray]) -> np.ndarray:
        return incoming[0].take(self.channels.cpu().numpy())


def two_inputs(output: Value, call: Call) -> list[Value]:
    if len(call.inputs) != 2:
        raise NoRuleError
    if any(len(value.shape) != len(output.shape) for value in call.inputs):
        raise NoRuleError("of tensors of different rank")
    return call.inputs


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _is_gate(value: Value) -> bool:
    while value.call is not None and value.call.name in vocabulary.RESHAPES:
        value = value.call.inputs[0]
    return value.call is not None and value.call.name in {*vocabulary.GATES, "expand", "expand_as"}


def _pooled_axes(call: Call) -> set[int]:
    rank = len(call.inputs[0].shape)
    if call.name in ("mean", "sum", "amax"):
        return set(np.atleast_1d(call.argument(1, "dim", call.kwargs.get("axis")) or 0) % rank)
    return set(range(2 if call.name == "interpolate" else rank - 2, rank))


def _pull_back(call: Call, inputs: Tensor, weights: Tensor) -> Tensor:
    """The gradient of the call at `inputs`, with its outputs weighted."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        tracked = inputs.detach().requires_grad_()
        outputs = call.apply(tracked)
    return torch.autograd.grad(outputs, tracked, weights, create_graph=differentiable)[0]
