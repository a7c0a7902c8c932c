"""Interval bounds (Gowal et al. 2018) through the layers that a robust witness is built of."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def lead_bounds(network: nn.Sequential, lower: Tensor, upper: Tensor, labels: Tensor) -> Tensor:
    """For each class, the least by which the label's logit leads it anywhere in the box."""
    centre, radius = (upper + lower) / 2, (upper - lower) / 2
    *hidden, last = network
    for layer in hidden:
        centre, radius = _through(layer, centre, radius)
    assert isinstance(last, nn.Linear)
    # Bounding each difference of two logits is tighter than bounding each logit.
    logits, slopes = last(centre), (last.weight[labels, None] - last.weight).abs()
    leads: Tensor = logits.gather(1, labels[:, None]) - logits
    return leads - (slopes @ radius[:, :, None])[:, :, 0]


def _through(layer: nn.Module, centre: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    match layer:
        case nn.Conv2d():
            sizes = layer.weight.abs()
            return layer(centre), functional.conv2d(
                radius, sizes, None, layer.stride, layer.padding
            )
        case nn.Linear():
            return layer(centre), functional.linear(radius, layer.weight.abs())
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            variance = layer.running_var
            if layer.training:  # the centres' own statistics, which spares a pass of clean images
                axes = [0, *range(2, centre.ndim)]
                variance = (centre - centre.mean(axes, keepdim=True)).square().mean(axes)
            assert variance is not None
            gain = layer.weight.abs() * (variance + layer.eps).rsqrt()
            return layer(centre), radius * gain.view(-1, *[1] * (centre.ndim - 2))
        case nn.ReLU():
            lower, upper = (centre - radius).relu(), (centre + radius).relu()
            return (middle := torch.lerp(lower, upper, 0.5)), upper - middle
        case nn.Flatten() | nn.AdaptiveAvgPool2d():
            return layer(centre), layer(radius)
    raise TypeError(f"no interval bounds pass {type(layer).__name__}")
