"""Folding a BatchNorm or a choice of outputs into the weights of the layer before it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from relgraph.graphs.relevance.rules import BatchNorm, Rule
from relgraph.graphs.relevance.weights import Weights, precision_of

Step = list[Tensor]
"""A BatchNorm's mean, variance, gain, shift and ε, or else the rows that were chosen."""


def step_of(follower: Rule) -> Step:
    call = follower.call
    if not isinstance(follower, BatchNorm):
        rows = torch.arange(call.inputs[0].shape[1], device=call.device)
        return [call.apply(rows.expand(call.inputs[0].shape))[0]]
    names = enumerate(("running_mean", "running_var", "weight", "bias"), 1)
    given = [call.argument(*name) for name in names]
    pairs = zip([*given, None], (0, 1, 1, 0, call.argument(7, "eps", 1e-5)), strict=True)
    return [torch.tensor(default, dtype=torch.float64) if t is None else t for t, default in pairs]


def folded(weight: Tensor, bias: Tensor, steps: Sequence[Step]) -> Weights:
    weight, bias = weight.to(precision := precision_of(weight)), bias.to(precision)
    for step in steps:
        if len(step) == 1:
            weight, bias = weight[step[0]], bias[step[0]]
        else:
            mean, variance, gain, shift, eps = (tensor.detach().to(weight) for tensor in step)
            scale = gain * (variance + eps).rsqrt()
            weight = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
            bias = (bias - mean) * scale + shift
    return Weights(weight, bias)
