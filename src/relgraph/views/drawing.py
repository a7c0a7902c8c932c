"""Making an input's views. What is random in them comes from a key and the image itself."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from relgraph.runtime import filters
from relgraph.views.settings import View

Generators = Sequence[np.random.Generator]
_NEIGHBOURS = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]


def keyed_generators(images: Tensor, key: bytes) -> Generators:
    """One for each image, so that its views do not depend on its batch."""
    # Rounded, so that x / 255 and x · (1 / 255) count as the same image.
    levels = (images.detach().cpu().numpy() * 65535).round().astype("<u2")
    hashes = (hashlib.blake2b(image.tobytes(), key=key, digest_size=16) for image in levels)
    return [np.random.default_rng(int.from_bytes(hashed.digest())) for hashed in hashes]


def draw_views(images: Tensor, views: Sequence[View], generators: Generators) -> Iterator[Tensor]:
    for view in views:
        yield _draw(images, view, generators).clamp(0, 1)


def _draw(images: Tensor, view: View, generators: Generators) -> Tensor:
    pixel, amount = filters.pixel_scale(images), view.strength
    match view.kind:
        case "mirror":
            return images.flip(-1)
        case "blur":
            return filters.gaussian_blur(images, amount * pixel)
        case "median":
            return filters.median_filter(images, math.ceil(amount))
        case "bits":
            return filters.reduce_depth(images, math.ceil(amount))
        case "noise":
            noise = [rng.standard_normal(images.shape[1:], np.float32) for rng in generators]
            return images + amount * torch.from_numpy(np.stack(noise)).to(images)
    maps = [_random_map(view.kind, amount, pixel, rng) for rng in generators]
    return filters.warp(images, images.new_tensor(maps))


def _random_map(
    kind: str, amount: float, pixel: float, rng: np.random.Generator
) -> list[list[float]]:
    if kind == "shift":
        x, y = (step * max(1, round(amount * pixel)) for step in _NEIGHBOURS[rng.integers(8)])
        return [[1, 0, x], [0, 1, y]]
    size, (x, y) = amount * rng.uniform(0.75, 1.25), rng.uniform(-0.5, 0.5, 2)
    if kind == "zoom":
        return [[1 / (1 + size), 0, x], [0, 1 / (1 + size), y]]
    angle = math.radians(size if rng.random() < 0.5 else -size)
    return [[math.cos(angle), -math.sin(angle), x], [math.sin(angle), math.cos(angle), y]]
