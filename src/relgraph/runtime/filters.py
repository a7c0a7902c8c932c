"""Small changes to images, in differentiable torch."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.runtime import resampling


def pixel_scale(images: Tensor) -> float:
    """What a pixel of a 32-pixel image stands for. Models of larger images see finer detail."""
    return max(1.0, math.sqrt(min(images.shape[-2:]) / 32))


def reduce_depth(images: Tensor, bits: int) -> Tensor:
    """Gradients pass as if nothing were rounded."""
    levels = (1 << bits) - 1
    return (images.detach() * levels).round() / levels + (images - images.detach())


def median_filter(images: Tensor, window: int) -> Tensor:
    """As scipy's with mode="nearest": an even window takes the upper of its two middle values."""
    padded = functional.pad(images, (window // 2, (window - 1) // 2) * 2, mode="replicate")
    height, width = images.shape[-2:]
    offsets = [(y, x) for y in range(window) for x in range(window)]
    values = [padded[..., y : y + height, x : x + width] for y, x in offsets]
    # Bubbling the largest values out, plane by plane, is many times faster than sorting each pixel.
    for _ in range((len(values) + 1) // 2):
        largest = values.pop()
        for index, value in enumerate(values):
            values[index], largest = torch.minimum(value, largest), torch.maximum(value, largest)
    return largest


def gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    reach = math.ceil(2 * sigma)
    taps = torch.arange(-reach, reach + 1).div(sigma).square().div(-2).softmax(0).tolist()
    blurred = functional.pad(images, (reach,) * 4, mode="replicate")
    # A sum of shifted copies: convolutions are slow on so few channels.
    for axis in (2, 3):
        copies = [blurred.narrow(axis, start, images.shape[axis]) for start in range(len(taps))]
        blurred = copies[0] * taps[0]
        for copy, tap in zip(copies[1:], taps[1:], strict=True):
            blurred.add_(copy, alpha=tap)
    return blurred


def warp(images: Tensor, maps: Tensor) -> Tensor:
    """Resample each image at `maps` · (x, y, 1), in pixels from its centre."""
    half = images.new_tensor([images.shape[3], images.shape[2]]) / 2
    x, y = (torch.arange(n).to(images) - (n - 1) / 2 for n in (images.shape[3], images.shape[2]))
    per_x, per_y, offset = (maps / half[:, None])[..., None, None].unbind(2)
    grid = (per_x * x + (per_y * y[:, None] + offset)).permute(0, 2, 3, 1)
    return resampling.sample(images, grid)
