"""Opening an image file, and giving its samples as it holds them.

Pillow decodes what has 8 bits a sample, exactly as it does for torchvision. It cuts or scrambles
deeper colour, so OpenImageIO decodes the rest.
"""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from relgraph.data.decoding.files import ImageFile, Limits, is_deep
from relgraph.errors import InputError

# Both libraries go by content, and for some other formats Pillow would start an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_DEEP_FORMATS = ("png", "tiff", "pnm", "jpeg2000")
# A 16-bit PNG, any TIFF, and JPEG 2000 with or without its container.
_MAY_BE_DEEP = re.compile(
    rb"\x89PNG.{20}\x10|II[*+]\0|MM\0[*+]|\0\0\0\x0cjP|\xff\x4f\xff\x51", re.S
)
_PNM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d++)){3}")
_HEADER_BYTES = 4096
_GRAY_MODES = {"1", "L", "LA", "La"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Samples:
    colours: np.ndarray
    """Float32, as (1 or 3, height, width)."""
    opacity: np.ndarray | None
    """From 0 to 1."""
    declared: int | None
    """The largest value that the file's depth allows. Floats declare none."""


class PlainRaster:
    """At most 8 bits a sample."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self.is_gray = image, image.mode in _GRAY_MODES
        self.size = image.height, image.width

    @property
    def orientation(self) -> int:
        """What is left to do: Pillow turns a TIFF itself, for everyone."""
        is_tiff = self.image.format == "TIFF"
        return 1 if is_tiff else self.image.getexif().get(ExifTags.Base.Orientation, 1)

    def samples(self) -> Samples:
        *colours, alpha = np.asarray(self.image.convert("RGBA"), np.float32).transpose(2, 0, 1)
        return Samples(np.stack(colours[: 1 if self.is_gray else 3]), alpha / 255, 255)


class DeepRaster:
    def __init__(self, file: Any, maximum: int | None) -> None:
        self._file, self._spec, self._maximum = file, file.spec(), maximum
        tag = self._spec.get_int_attribute("Orientation", 1)
        is_tiff = file.format_name() == "tiff"  # which is always turned, as by Pillow
        self._turn: int = tag if is_tiff else 1
        self.orientation: int = 1 if is_tiff else tag
        self.size = turned_size((self._spec.height, self._spec.width), self._turn)
        self.is_gray = self._spec.nchannels < 3

    def samples(self) -> Samples:
        if (pixels := self._file.read_image("unknown")) is None:
            raise OSError(self._file.geterror())
        planes = np.stack([_turned_plane(plane, self._turn) for plane in np.moveaxis(pixels, 2, 0)])
        declared = None
        if pixels.dtype.kind != "f":
            # OpenImageIO stretches fewer bits over their container.
            container = np.iinfo(pixels.dtype).max
            bits = self._spec.get_int_attribute("oiio:BitsPerSample", 8 * pixels.itemsize)
            declared = min(container, self._maximum or 2**bits - 1)
            planes = (planes * (declared / container)).round()
        colours, opacity = planes[: 1 if self.is_gray else 3], None
        photometric = self._spec.getattribute("tiff:PhotometricInterpretation")
        if photometric == 0:  # 0 means white
            colours = (declared or 1) - colours
        if self._spec.alpha_channel >= 0:
            opacity = planes[self._spec.alpha_channel] / (declared or 1)
            # Only a TIFF's colours may be multiplied by their opacity already.
            if photometric is not None and not self._spec.getattribute("tiff:UnassociatedAlpha"):
                colours = (colours / np.where(opacity > 0, opacity, 1)).clip(None, declared)
        return Samples(colours, opacity, declared)


@contextmanager
def open_raster(path: Path | ImageFile) -> Iterator[PlainRaster | DeepRaster]:
    """Nothing is decoded until it is asked for. Whatever fails inside the block names the file."""
    source = path if isinstance(path, ImageFile) else ImageFile(path)
    try:
        with ExitStack() as stack:
            raster = _open(source, stack)
            source.limits.check_pixels(math.prod(raster.size))
            yield raster
    except UnidentifiedImageError:
        raise InputError(
            f"cannot read the image {path}: cannot identify it as any of {', '.join(_FORMATS)}"
        ) from None
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except Exception as error:  # decoders fail on damage in any way
        raise InputError(f"cannot read the image {path}: {error}") from error


def _open(source: ImageFile, stack: ExitStack) -> PlainRaster | DeepRaster:
    if isinstance(source.given, Image.Image) and not is_deep(source.given):
        return PlainRaster(source.given)
    # By way of a file object, as torchvision does: given a path, Pillow scrambles some TIFFs.
    file = stack.enter_context(source.opened())
    head = file.read(_HEADER_BYTES)
    maximum = int(pnm[1]) if (pnm := _PNM_HEADER.match(head)) else None
    if _MAY_BE_DEEP.match(head) or (maximum or 0) > 255:
        if (path := source.path) is None:  # OpenImageIO's bindings read only from the disk
            path = Path(stack.enter_context(TemporaryDirectory()), "image")
            path.write_bytes(head + file.read())
        deep = stack.enter_context(_opened_deep(path, source.limits))
        if deep.spec().format.size() > 1:
            return DeepRaster(deep, maximum)
    image = stack.enter_context(Image.open(file, formats=_FORMATS))
    if is_deep(image):
        raise OSError(f"{image.format} files of mode {image.mode} are not supported")
    return PlainRaster(image)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def is_turned(orientation: int) -> bool:
    return orientation in _TURNS


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation in (5, 6, 7, 8) else size


def _turned_plane(plane: np.ndarray, orientation: int) -> np.ndarray:
    return np.asarray(turned(Image.fromarray(plane.astype(np.float32)), orientation))


@contextmanager
def _opened_deep(path: Path, limits: Limits) -> Iterator[Any]:
    import OpenImageIO

    wanted = OpenImageIO.ImageSpec()
    wanted.attribute("oiio:UnassociatedAlpha", 1)
    if (file := OpenImageIO.ImageInput.open(str(path), wanted)) is None:
        raise OSError(OpenImageIO.geterror())
    try:
        spec = file.spec()
        if file.format_name() not in _DEEP_FORMATS or spec.depth > 1:
            raise OSError("it is no flat image of a supported format")
        limits.check_pixels(spec.width * spec.height * max(1, spec.nchannels / 4))
        yield file
    finally:
        file.close()
