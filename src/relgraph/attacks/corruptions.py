"""The harmless changes themselves, by torchvision's transforms and Pillow's JPEG."""

import io
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

from relgraph.attacks.grid import levels_of, rounded
from relgraph.runtime import seeded
from relgraph.runtime.filters import pixel_scale


def corrupt(image: np.ndarray, kind: str, amount: float, seed: tuple[int, ...]) -> np.ndarray:
    """One CHW image. The result lies on the image's own pixel grid, as an attacked copy does."""
    source = torch.from_numpy(image)
    transform, parts = _transform(kind, amount, source), list[Tensor]()
    # torchvision takes one or three channels. Any other number goes one by one, with equal draws.
    for part in source.split(3 if len(source) == 3 else 1):
        with seeded(*seed, len(parts) if kind == "noise" else 0):
            parts.append(transform(part))
    return rounded(torch.cat(parts).clamp(0, 1), levels_of(source)).numpy()


def _transform(kind: str, amount: float, image: Tensor) -> Callable[[Tensor], Tensor]:
    sides = list(image.shape[1:])
    if kind == "noise":
        steps = [v2.GaussianNoise(sigma=amount)]
    elif kind == "blur":
        sigma = amount * pixel_scale(image)
        steps = [v2.GaussianBlur(2 * min(math.ceil(3 * sigma), min(sides) - 1) + 1, sigma)]
    elif kind == "jpeg":
        steps = [partial(_compressed, quality=int(amount))]
    elif kind == "resample":
        steps = [v2.Resize([max(1, round(side * amount)) for side in sides]), v2.Resize(sides)]
    elif kind == "light":
        steps = [v2.ColorJitter(amount, amount, amount, amount / 10)]
    else:
        share = max(amount, 1 / math.prod(sides))
        steps = [v2.RandomErasing(1, (share, share), (0.5, 2), value=0.5)]
    composed: Callable[[Tensor], Tensor] = v2.Compose(steps)
    return composed


def _compressed(image: Tensor, quality: int) -> Tensor:
    encoded = io.BytesIO()
    v2.functional.to_pil_image((image * 255).round().byte()).save(encoded, "JPEG", quality=quality)
    pixels: Tensor = v2.functional.pil_to_tensor(Image.open(encoded))
    return pixels / 255
