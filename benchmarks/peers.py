"""What the graph engine is timed against."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from zennit.attribution import Gradient
from zennit.composites import LayerMapComposite
from zennit.layer import Sum
from zennit.rules import AlphaBeta, Norm, Pass
from zennit.torchvision import ResNetCanonizer
from zennit.types import Activation, AvgPool, BatchNorm, Linear


def zennit_heatmap(model: nn.Module) -> Callable[[Tensor], Tensor]:
    """zennit's αβ heatmap. Its rules stay registered on `model`, outside the timed call."""
    rules = [(Linear, AlphaBeta(2, 1)), (Activation, Pass()), (BatchNorm, Pass())]
    rules += [(Sum, Norm()), (AvgPool, Norm())]
    composite = LayerMapComposite(rules, canonizers=[ResNetCanonizer()])
    composite.register(model.requires_grad_(False))
    attributor = Gradient(model)
    attributor.keeps_alive = composite
    return lambda images: attributor(images, lambda logits: logits.softmax(1))[1]


@torch.no_grad()
def dense_topk(model: nn.Sequential, inputs: Tensor, keep: float) -> list[Tensor]:
    """The edges alone, by forming all of them for a few non-negative inputs at a time."""
    kept = []
    for activation in inputs.split(4):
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
    return kept


def matrix_products(model: nn.Sequential, inputs: Tensor) -> Callable[[], object]:
    """What αβ needs: z⁺ and z⁻ of each layer, and both back through all but the first."""
    weights = [module.weight.detach() for module in model if isinstance(module, nn.Linear)]
    below = [inputs.new_ones(len(inputs), weight.shape[1]) for weight in weights]

    def multiply() -> object:
        for index, (activation, weight) in enumerate(zip(below * 2, weights * 2, strict=True)):
            total = activation @ weight.T
            last = total @ weight if index % len(weights) else total
        return last.cpu()

    return multiply
