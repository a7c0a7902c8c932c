"""Small pictures of an image, for explanations and galleries."""

import base64
import io

import matplotlib as mpl
import numpy as np
from PIL import Image

_OPACITY = 0.65


def picture(image: np.ndarray, side: int) -> Image.Image:
    """From CHW on the scale [0, 1], to RGB with that longer side. Few pixels stay sharp."""
    planes = image[:3] if len(image) >= 3 else image[[0, 0, 0]]
    made = Image.fromarray((255 * planes.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0))
    scale = side / max(made.size)
    size = max(1, round(made.width * scale)), max(1, round(made.height * scale))
    return made.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS)


def with_heat(image: np.ndarray, cells: np.ndarray, side: int) -> Image.Image:
    ground = picture(image, side).convert("L").convert("RGB")
    heat = Image.fromarray(cells / np.float32(cells.max() + 1e-30))
    levels = np.asarray(heat.resize(ground.size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours = Image.fromarray(mpl.colormaps["inferno"](levels, bytes=True)[..., :3])
    return Image.blend(ground, colours, _OPACITY)


def as_url(image: Image.Image, is_exact: bool = False) -> str:
    kind = "png" if is_exact else "jpeg"
    image.save(encoded := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
