"""Choosing the rule for a recorded operation."""

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs import rules, vocabulary
from relgraph.graphs.convolution import Convolution
from relgraph.graphs.rules import NoRuleError, Rule
from relgraph.graphs.tape import Call, Value
from relgraph.graphs.weighted import Dense, Sum, Weighted


def rule_for(value: Value, is_output: bool) -> Rule:
    """The rule that takes relevance from `value` towards the input, or else NoRuleError."""
    call = value.call
    assert call is not None
    if value.root is not None:
        return Rule(value, [value.root])
    if any(len(v.shape) < 2 or v.shape[0] != value.shape[0] for v in (value, *call.inputs)):
        raise NoRuleError("that moves the batch or channel axis")
    if (weighted := _weighted(value, call)) is not None:
        return weighted
    if call.name in vocabulary.CONCATENATIONS:
        return _concatenation(value, call)
    if len(call.inputs) == 2:
        return _rule_of_two(value, call)
    if len(call.inputs) == 1:
        return _rule_of_one(value, call, is_output)
    raise NoRuleError


def _rule_of_one(value: Value, call: Call, is_output: bool) -> Rule:
    name, inputs = call.name, call.inputs
    if name in vocabulary.RESHAPES:
        if value.shape[1] % inputs[0].shape[1]:
            raise NoRuleError("that puts several nodes into one channel")
        return rules.Reshape(value, inputs)
    if name in vocabulary.MAX_POOLS | vocabulary.AVERAGES:
        _check_keeps_channels(value, call)
        return (rules.MaxPool if name in vocabulary.MAX_POOLS else rules.Average)(value, inputs)
    if name in vocabulary.INDEXING:
        rules.selected_channels(call)
        return rules.Index(value, inputs)
    if name == "pad" and min(call.argument(1, "pad")[2 * (len(value.shape) - 2) :], default=0) >= 0:
        return rules.Pad(value, inputs)
    if name == "batch_norm" and call.argument(5, "training"):
        raise NoRuleError("with batch statistics")
    if name == "batch_norm" or (name == "log_softmax" and is_output):
        return Rule(value, inputs)
    if name == "softmax" and is_output:
        raise NoRuleError("as the last step (the model must return logits)")
    raise NoRuleError


def _check_keeps_channels(value: Value, call: Call) -> None:
    before = call.inputs[0].shape
    if call.name in ("mean", "sum", "amax"):
        axes = np.atleast_1d(call.argument(1, "dim", call.kwargs.get("axis")) or 0) % len(before)
        if axes.min() < 2:
            raise NoRuleError("over channels")
    elif call.name == "interpolate":
        if call.argument(3, "mode") == "bicubic":
            raise NoRuleError("in bicubic mode")
    elif len(before) != 4:
        raise NoRuleError("over channels")
    if value.shape[1] != before[1]:
        raise NoRuleError("over channels")


def _rule_of_two(value: Value, call: Call) -> Rule:
    if any(len(v.shape) != len(value.shape) for v in call.inputs):
        raise NoRuleError("of tensors of different rank")
    if call.name in ("add", "sub") and all(v.shape[1] == value.shape[1] for v in call.inputs):
        return Sum(value, call.inputs)
    if call.name == "mul":
        whole = [v for v in call.inputs if v.shape == value.shape]
        signals = [v for v in whole if len(whole) == 1 or not _is_gate(v)]
        if len(signals) == 1:
            return Rule(value, signals)
        raise NoRuleError("of two signals, neither of them a gate")
    raise NoRuleError


def _is_gate(value: Value) -> bool:
    while value.call is not None and value.call.name in vocabulary.RESHAPES:
        value = value.call.inputs[0]
    return value.call is not None and value.call.name in {*vocabulary.GATES, "expand", "expand_as"}


def _concatenation(value: Value, call: Call) -> Rule:
    parts = list(call.argument(0, "tensors"))
    if not all(isinstance(part, Value) for part in parts):
        raise NoRuleError("with a constant")
    if sum(part.shape[1] for part in parts) != value.shape[1]:
        raise NoRuleError("along another axis than the channels")
    return rules.Concatenate(value, parts)


def _weighted(value: Value, call: Call) -> Weighted | None:
    """A weighted layer, with any BatchNorm or choice of outputs that alone follows it folded in."""
    if call.name in vocabulary.WEIGHTED:
        return _plain_layer(value, call)
    before = call.inputs[0]
    normalises = call.name == "batch_norm" and not call.argument(5, "training")
    chooses = call.name in vocabulary.INDEXING and len(value.shape) == len(before.shape) == 2
    if not (normalises or chooses) or len(call.inputs) > 1 or before.uses > 1 or not before.call:
        return None
    if (layer := _weighted(before, before.call)) is None:
        return None
    layer.output = value
    if chooses:
        rows = rules.selected_channels(call).to(layer.weight.device)
        layer.weight = layer.weight[rows]
        layer.bias = None if layer.bias is None else layer.bias[rows]
        return layer
    mean, variance = (
        _constant(call.argument(*at)) for at in ((1, "running_mean"), (2, "running_var"))
    )
    gain, shift = call.argument(3, "weight"), call.argument(4, "bias")
    scale = (variance + call.argument(7, "eps", 1e-5)).rsqrt() * (
        1 if gain is None else _constant(gain)
    )
    layer.weight = layer.weight * scale.reshape(-1, *[1] * (layer.weight.ndim - 1))
    centred = -mean if layer.bias is None else layer.bias - mean
    layer.bias = centred * scale + (0 if shift is None else _constant(shift))
    return layer


def _plain_layer(value: Value, call: Call) -> Weighted:
    weight, bias = call.argument(1, "weight"), call.argument(2, "bias")
    if isinstance(weight, Value) or isinstance(bias, Value):
        raise NoRuleError("with weights that depend on the input")
    if len(value.shape) != weight.ndim:
        raise NoRuleError(f"on a tensor of {len(value.shape)} axes")
    kind = Dense if call.name == "linear" else Convolution
    return kind(
        value, call.inputs, call, _constant(weight), None if bias is None else _constant(bias)
    )


def _constant(parameter: Tensor) -> Tensor:
    return parameter.detach().to(torch.promote_types(parameter.dtype, torch.float32))
