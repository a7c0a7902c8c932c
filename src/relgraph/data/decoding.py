"""Turning an image file into an array, the same way every time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from relgraph.data.source import convert_channels
from relgraph.errors import InputError

# Pillow goes by content, and for some other formats it would start an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_GRAY_MODES = {"1", "L", "LA", "La", "I", "F"}
_TRANSPOSING_ORIENTATIONS = {5, 6, 7, 8}


@dataclass(frozen=True)
class FileTraits:
    size: tuple[int, int]
    """Height and width, once upright."""
    gray: bool
    deep: bool
    """More than 8 bits a sample."""


@dataclass(frozen=True)
class Decoding:
    """The recipe that brings any image file to one shape and scale."""

    shape: tuple[int, int, int]
    white: float = 255.0
    crop: bool = True
    dtype: str = "uint8"

    def read(self, path: Path) -> np.ndarray:
        """Decode to CHW, with values from 0 to `white`."""
        channels = self.shape[0]
        with _opened(path) as image:
            if _is_deep(image):
                pixels = _deep_pixels(image, path)
                if not 0 <= pixels.min() <= pixels.max() <= self.white:
                    raise InputError(
                        f"{path} has values from {pixels.min():g} to {pixels.max():g}, "
                        f"outside 0 to the white level {self.white:g}"
                    )
                planes = [np.asarray(self._resize(Image.fromarray(plane))) for plane in pixels]
                pixels = convert_channels(np.stack(planes), channels)
            else:
                upright = ImageOps.exif_transpose(image)
                # A palette with transparency converts without a warning only by way of RGBA.
                opaque = upright.convert("RGBA") if upright.mode == "P" else upright
                resized = self._resize(opaque.convert("L" if channels == 1 else "RGB"))
                pixels = np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1)
                if self.dtype == "uint8":
                    if self.white < pixels.max():
                        raise InputError(f"{path} is brighter than the white level {self.white:g}")
                    return pixels
                pixels = pixels * (self.white / 255)
        pixels = pixels.clip(0, self.white)
        return (pixels if self.dtype == "float32" else pixels.round()).astype(self.dtype)

    def _resize(self, image: Image.Image) -> Image.Image:
        size = self.shape[2], self.shape[1]
        if image.size == size:
            return image
        if self.crop:
            return ImageOps.fit(image, size, Image.Resampling.BICUBIC)
        return image.resize(size, Image.Resampling.BICUBIC)


def file_traits(path: Path) -> FileTraits:
    with _opened(path) as image:
        (width, height), deep = image.size, _is_deep(image)  # before Pillow decodes anything
        # Pillow decodes a whole PNG to look for EXIF data, which a square image can do without.
        turned = width != height and _orientation(image) in _TRANSPOSING_ORIENTATIONS
        if turned and image.format != "TIFF":  # whose size Pillow reports upright already
            width, height = height, width
        return FileTraits((height, width), _is_gray(image), deep)


def brightest_value(path: Path) -> tuple[float, bool]:
    """A deep image's largest value, and whether its samples are floats."""
    with _opened(path) as image:
        is_float = image.mode == "F"
        return float(_deep_pixels(image, path).max()), is_float


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders fail on damage in any way
        raise InputError(f"cannot read the image {path}: {error}") from error


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _is_gray(image: Image.Image) -> bool:
    return image.mode in _GRAY_MODES or image.mode.startswith("I;")


def _is_deep(image: Image.Image) -> bool:
    if image.mode in {"I", "F"} or image.mode.startswith("I;"):
        return True
    tiles = getattr(image, "tile", [])
    return image.format in {"PNG", "TIFF"} and any(";16" in str(tile.args) for tile in tiles)


def _deep_pixels(image: Image.Image, path: Path) -> np.ndarray:
    if _is_gray(image):
        return np.asarray(ImageOps.exif_transpose(image), dtype=np.float32)[None]
    import cv2  # Pillow keeps only 8 bits of a 16-bit colour image

    bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if bgr is None:
        raise OSError("its data is damaged")
    return bgr[..., ::-1].transpose(2, 0, 1).astype(np.float32, order="C")
