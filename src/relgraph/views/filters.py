"""Small changes to images, in differentiable torch."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def reduce_depth(images: Tensor, bits: int) -> Tensor:
    """Gradients pass as if nothing were rounded."""
    levels = 2**bits - 1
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
    reach, channels = math.ceil(2 * sigma), images.shape[1]
    taps = torch.arange(-reach, reach + 1).to(images).div(sigma).square().div(-2).softmax(0)
    blurred = functional.pad(images, (reach,) * 4, mode="replicate")
    for kernel in (taps[:, None], taps[None, :]):
        blurred = functional.conv2d(blurred, kernel.expand(channels, 1, -1, -1), groups=channels)
    return blurred


def warp(images: Tensor, maps: Tensor) -> Tensor:
    """Resample each image at `maps` · (x, y, 1), in pixels from its centre."""
    half = images.new_tensor([images.shape[3], images.shape[2], 2]) / 2
    grid = functional.affine_grid(maps * half / half[:2, None], list(images.shape), False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
