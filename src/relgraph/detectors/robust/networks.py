"""The networks that are trained as robust witnesses."""

from collections.abc import Sequence

from torch import nn

_LARGEST_SIDE = 32


def seen_sides(shape: Sequence[int]) -> tuple[int, int]:
    """Larger images are averaged down to these, which keeps a change within its ε."""
    return min(shape[1], _LARGEST_SIDE), min(shape[2], _LARGEST_SIDE)


def robust_network(shape: Sequence[int], n_classes: int, width: int, deep: bool) -> nn.Sequential:
    """Two convolutions and a dense layer, or for photos six convolutions."""
    channels, sides = shape[0], seen_sides(shape)
    layers: list[nn.Module] = [] if sides == tuple(shape[1:]) else [nn.AdaptiveAvgPool2d(sides)]
    if deep:
        for factor, stride in ((1, 1), (2, 2), (2, 1), (4, 2), (4, 1), (8, 2)):
            layers += _convolution(channels, channels := factor * width, 3, stride)
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    else:
        for factor in (1, 2):
            stride = 2 if min(sides) > 4 else 1
            layers += _convolution(channels, channels := factor * width, 2 + stride, stride)
            sides = sides[0] // stride, sides[1] // stride
        layers += [nn.Flatten(), nn.Linear(channels * sides[0] * sides[1], 8 * width, bias=False)]
        layers += [nn.BatchNorm1d(8 * width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(8 * width, n_classes))


def _convolution(n_inputs: int, n_outputs: int, size: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(n_inputs, n_outputs, size, stride, 1, bias=False)
    return [convolution, nn.BatchNorm2d(n_outputs), nn.ReLU()]
