"""The networks that are trained as robust witnesses. Each takes images in [0, 1]."""

import itertools
import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from relgraph.plugins import create_timm_model
from relgraph.runtime import resampling
from relgraph.settings import Json

BACKBONE = "resnet18.a1_in1k"
_WIDTH = 16
_DEEP_WIDTHS = 24, 48, 48, 96, 96, 192
_MEAN, _SPREAD = 0.45, 0.225  # about ImageNet's


def network_for(shape: Sequence[int], layout: Json, downloads: bool = False) -> nn.Module:
    """As a `RobustWitness.layout` describes it."""
    arguments = shape, layout["n_classes"], layout["sides"]
    if not layout["for_photos"]:
        return small_network(*arguments)
    return deep_network(*arguments) if layout.get("is_new") else PhotoNetwork(*arguments, downloads)


def small_network(shape: Sequence[int], n_classes: int, sides: Sequence[int]) -> nn.Sequential:
    """Two convolutions and a dense layer, through which interval bounds pass."""
    channels, sides = shape[0], tuple(sides)
    layers = _averaging(shape, sides)
    for width in (_WIDTH, 2 * _WIDTH):
        stride = 2 if min(sides) > 4 else 1
        layers += [nn.Conv2d(channels, width, 2 + stride, stride, 1, bias=False)]
        layers += [nn.BatchNorm2d(width), nn.ReLU()]
        channels, sides = width, tuple(side // stride for side in sides)
    layers += [nn.Flatten(), nn.Linear(channels * math.prod(sides), 8 * _WIDTH, bias=False)]
    layers += [nn.BatchNorm1d(8 * _WIDTH), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(8 * _WIDTH, n_classes))


def deep_network(shape: Sequence[int], n_classes: int, sides: Sequence[int]) -> nn.Sequential:
    """Six convolutions, for photos. Each that widens the channels also halves the sides."""
    layers = _averaging(shape, sides)
    for at, (narrow, wide) in enumerate(itertools.pairwise([shape[0], *_DEEP_WIDTHS])):
        layers += [nn.Conv2d(narrow, wide, 3, 2 if at and wide > narrow else 1, 1, bias=False)]
        layers += [nn.BatchNorm2d(wide), nn.ReLU()]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(_DEEP_WIDTHS[-1], n_classes))


def _averaging(shape: Sequence[int], sides: Sequence[int]) -> list[nn.Module]:
    return [] if tuple(sides) == tuple(shape[1:]) else [nn.AdaptiveAvgPool2d(tuple(sides))]


class PhotoNetwork(nn.Module):
    """The first three stages of a ResNet-18. On small images, the fourth adds only cost."""

    def __init__(
        self, shape: Sequence[int], n_classes: int, sides: Sequence[int], downloads: bool = False
    ) -> None:
        super().__init__()
        self.sides, self.pooled = tuple(sides), (min(sides[0], shape[1]), min(sides[1], shape[2]))
        self.stages = create_timm_model(
            BACKBONE, pretrained=downloads, in_chans=shape[0], features_only=True, out_indices=[3]
        )
        self.head = nn.Linear(self.stages.feature_info.channels()[0], n_classes)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.pooled:
            images = functional.adaptive_avg_pool2d(images, self.pooled)
        if self.pooled != self.sides:
            images = resampling.resize(images, self.sides)
        logits: Tensor = self.head(self.stages((images - _MEAN) / _SPREAD)[0].mean((2, 3)))
        return logits
