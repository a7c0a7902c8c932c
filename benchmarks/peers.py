"""What the graph engine is timed against."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from zennit.attribution import Gradient
from zennit.composites import LayerMapComposite
from zennit.layer import Sum
from zennit.rules import AlphaBeta, Gamma, Norm, Pass
from zennit.torchvision import ResNetCanonizer
from zennit.types import Activation, AvgPool, BatchNorm, Linear


def zennit_heatmap(model: nn.Module, gamma: float | None = None) -> Callable[[Tensor], Tensor]:
    """By αβ, or else by γ. zennit's rules stay registered on `model`, outside the timed call."""
    weighted = AlphaBeta(2, 1) if gamma is None else Gamma(gamma)
    rules = [(Linear, weighted), (Activation, Pass()), (BatchNorm, Pass()), (nn.LayerNorm, Pass())]
    rules += [(Sum, Norm()), (AvgPool, Norm())]
    composite = LayerMapComposite(rules, canonizers=[ResNetCanonizer()])
    composite.register(model.requires_grad_(False))
    attributor = Gradient(model)
    attributor.keeps_alive = composite
    return lambda images: attributor(images, lambda logits: logits.softmax(1))[1]


@torch.no_grad()
def dense_topk(model: nn.Sequential, inputs: Tensor, keep: float) -> Tensor:
    """The edges alone, by forming all of them for a few non-negative inputs at a time."""
    kept = []
    for activation in inputs.split(4 if inputs.is_cpu else 64):
        layers = []
        for module in model:
            if isinstance(module, nn.Linear):
                layers.append((module, activation))
            activation = module(activation)
        relevance, edges = activation.softmax(1), []
        for layer, below in reversed(layers):
            products = below[:, None, :] * layer.weight
            positive, negative = products.clamp(min=0), products.clamp_(max=0)
            up = 2 * relevance / (positive.sum(2) + layer.bias.clamp(min=0) + 1e-7)
            down = -relevance / (negative.sum(2) + layer.bias.clamp(max=0) - 1e-7)
            matrix = positive.mul_(up[:, :, None]).addcmul_(negative, down[:, :, None])
            relevance = matrix.sum(1)
            edges.append(matrix.flatten(1))
        flat = torch.cat(edges, 1)
        kept.append(flat.topk(math.floor(keep * flat.shape[1]), sorted=False).indices)
    return torch.cat(kept).cpu()
