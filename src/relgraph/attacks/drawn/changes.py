"""What cameras, editors and uploads do to an image, at a strength drawn for each.

These share no code with the benchmark's changes but the JPEG codec, and have far wider ranges.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from relgraph.attacks.corruptions import corrupt
from relgraph.attacks.drawn.chance import happens, log_uniform, one_of, rectangle, uniform
from relgraph.attacks.grid import rounded
from relgraph.runtime import filters

_TWO_CHANGES = 0.35


def draw_changes(images: Tensor, levels: int | None) -> Tensor:
    """One or two kinds for each image, on the CPU. Torch is already seeded."""
    kinds = list(_CHANGES)
    chances = torch.tensor([_CHANGES[kind][0] for kind in kinds])
    changed = images.clone()
    for image in changed.split(1):
        for at in torch.multinomial(chances, 1 + int(happens(_TWO_CHANGES))):
            image.copy_(_CHANGES[kinds[at]][1](image).clamp(0, 1))
    return rounded(changed, levels)


def _noise(image: Tensor) -> Tensor:
    grain = image[:, :1] if happens(0.25) else image
    noise = torch.randn_like(grain) if happens(0.8) else torch.rand_like(grain) - 0.5
    if happens(0.25):  # as after demosaicing, or enlarging
        noise = filters.gaussian_blur(noise, float(uniform(0.4, 1.2)))
    # A sensor's read noise, shot noise, and speckle.
    gain = (2 * image.clamp_min(0)) ** one_of((0, 0, 0.5, 1))
    return image + uniform(0.003, 0.06) * gain * noise / noise.square().mean().sqrt()


def _specks(image: Tensor) -> Tensor:
    shape = (image[:, :1] if happens(0.5) else image).shape
    is_hit = happens(float(log_uniform(0.001, 0.02)), *shape)
    return image.where(~is_hit, happens(0.5, *shape).to(image))


def _blur(image: Tensor) -> Tensor:
    pixel = filters.pixel_scale(image)
    if happens(0.6):
        return filters.gaussian_blur(image, float(uniform(0.3, 0.9 * pixel)))
    path = torch.linspace(-1, 1, 5)[:, None, None] * uniform(-pixel, pixel, 2, 1)
    maps = torch.cat([torch.eye(2).expand(len(path), 2, 2), path], 2)
    return filters.warp(image.expand(len(path), -1, -1, -1), maps).mean(0, keepdim=True)


def _sharpen(image: Tensor) -> Tensor:
    blurred = filters.gaussian_blur(image, float(uniform(0.5, 1.5)))
    return image + uniform(0.3, 1.5) * (image - blurred)


def _jpeg(image: Tensor) -> Tensor:
    return torch.from_numpy(corrupt(image[0].numpy(), "jpeg", float(uniform(35, 95)), (0,)))[None]


def _resample(image: Tensor) -> Tensor:
    scale, mode = float(uniform(0.5, 0.95)), one_of(("bilinear", "bicubic", "nearest-exact"))
    smaller = [math.ceil(side * scale) for side in image.shape[2:]]
    shrunk = functional.interpolate(image, smaller, mode=one_of(("area", mode)))
    enlarged: Tensor = functional.interpolate(shrunk, image.shape[2:], mode=mode)
    return enlarged


def _light(image: Tensor) -> Tensor:
    shade = functional.interpolate(uniform(0.85, 1.15, 1, 1, 3, 3), image.shape[2:], mode="bicubic")
    gain = shade * log_uniform(0.75, 1.3) * uniform(0.93, 1.07, image.shape[1], 1, 1)
    lit = gain * image.clamp_min(0) ** log_uniform(0.7, 1.4)
    lit = lit.mean(1, keepdim=True).lerp(lit, log_uniform(0.6, 1.5))
    return lit.mean().lerp(lit, log_uniform(0.7, 1.3)) + uniform(-0.08, 0.08)


def _depth(image: Tensor) -> Tensor:
    return filters.reduce_depth(image, one_of((4, 5, 6)))


def _framing(image: Tensor) -> Tensor:
    turn, zoom = uniform(-0.15, 0.15), log_uniform(0.85, 1.08)
    x, y = uniform(-0.05, 0.05, 2) * min(image.shape[2:])
    cos, sin = zoom * turn.cos(), zoom * turn.sin()
    return filters.warp(image, torch.stack([cos, -sin, x, sin, cos, y]).view(1, 2, 3))


def _occlusion(image: Tensor) -> Tensor:
    """By a plain colour, or by another part of the image."""
    rows, columns = rectangle(image.shape[2:], float(log_uniform(0.005, 0.06)))
    plain = one_of((uniform(0, 1, image.shape[1], 1, 1), uniform(0, 1), torch.zeros(())))
    cover = plain.expand_as(image) if happens(0.7) else image.flip(2, 3)
    covered = image.clone()
    covered[..., rows, columns] = cover[..., rows, columns]
    return covered


# With their relative chances. Noise is the likeliest, since it looks most like an attack.
_CHANGES: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "noise": (5.0, _noise),
    "specks": (1.0, _specks),
    "blur": (1.2, _blur),
    "sharpen": (0.8, _sharpen),
    "jpeg": (1.5, _jpeg),
    "resample": (1.0, _resample),
    "light": (1.0, _light),
    "depth": (0.5, _depth),
    "framing": (0.7, _framing),
    "occlusion": (1.2, _occlusion),
}
