"""Every step from a file to a model's input, as data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image, ImageColor
from pydantic import BeforeValidator

from relgraph.data.decoding.files import ImageFile
from relgraph.data.decoding.levels import check_range, full_scale, to_unit_range
from relgraph.data.decoding.rasters import PlainRaster, Samples, is_turned, open_raster, turned
from relgraph.data.decoding.steps import (
    Grayscale,
    Picture,
    Step,
    Steps,
    ToTensor,
    apply_steps,
    overshoots,
)
from relgraph.data.pixels import convert_channels
from relgraph.errors import InputError
from relgraph.settings import Positive, Settings

WHITE = 255, 255, 255
_REMEDY = (
    "Fit the guard with the `transform` that your model's images go through: in Guard.fit, or in "
    "a config's `dataset`"
)


def _as_colour(given: object) -> object:
    if isinstance(given, str):
        return given if given == "none" else ImageColor.getcolor(given, "RGB")
    given = given.tolist() if hasattr(given, "tolist") else given
    levels: list[Any] = list(given) if isinstance(given, list | tuple) else [given] * 3
    if all(isinstance(level, float) and 0 <= level <= 1 for level in levels):
        levels = [round(255 * level) for level in levels]
    if len(levels) != 3 or not all(type(level) is int and 0 <= level <= 255 for level in levels):
        raise ValueError(
            f"expected a colour's name, a level from 0 to 255, or three, not {given!r}"
        )
    return levels


Background = Annotated[tuple[int, int, int] | Literal["none"], BeforeValidator(_as_colour)]


class Recipe(Settings):
    shape: tuple[int, int, int]
    steps: Steps | None = None
    """None where they are not known, so that only files of the right size are read."""
    upright: bool | None = None
    """Whether an EXIF orientation is applied. Where that is not known, such a file is refused."""
    background: Background = WHITE
    """What shows through transparent pixels. With "none", the alpha channel is dropped."""
    white: Positive | None = None
    """None goes by each file's own depth."""
    refusal: str | None = None
    """Why no file can be read."""

    def read(self, path: Path | ImageFile) -> np.ndarray:
        """Float32 CHW on the scale [0, 1]."""
        return self.read_with_spread(path, 0.0)[0]

    def read_with_spread(self, path: Path | ImageFile, eps: float) -> tuple[np.ndarray, float]:
        """Also the most that it moves, if each of the file's values moves by `eps`."""
        pixels, change = self._decode(path, eps)
        if pixels.shape != self.shape:
            raise InputError(f"{path} {self._mismatch(pixels.shape)}")
        # A deep file that can be made nearly black is then read on another scale.
        return pixels, change if eps == 0 or pixels.max() > change + 1 / 255 else 1.0

    def decode(self, path: Path | ImageFile) -> np.ndarray:
        """As `read`, in whichever size the steps give."""
        return self._decode(path, 0.0)[0]

    def _decode(self, path: Path | ImageFile, eps: float) -> tuple[np.ndarray, float]:
        with open_raster(path) as raster:
            if self.refusal is not None:
                raise InputError(f"cannot be judged, since {self.refusal}. {_REMEDY}")
            if self.steps is None and sorted(raster.size) != sorted(self.shape[1:]):
                raise InputError(self._mismatch((self.shape[0], *raster.size)))
            steps = self.steps or []
            if isinstance(raster, PlainRaster) and (self.white or 255) >= 255:
                parts = [self._opaque_image(raster.image)]
            else:
                parts = self._opaque_planes(raster.samples())
                steps = [step for step in steps if not _needs_bytes_or_colour(step)]
            orientation = 1 if self.upright is False else raster.orientation
            if self.upright is None and is_turned(orientation):
                raise InputError(
                    f"has the EXIF orientation {orientation}, and the guard does not know whether "
                    f"images are turned for the model. {_REMEDY}, or set `upright`"
                )
            made = [apply_steps(steps, turned(part, orientation), eps) for part in parts]
            pixels = np.concatenate([_as_unit_array(image) for image, _ in made])
        return pixels if overshoots(steps) else pixels.clip(0, 1), made[0][1]

    def _mismatch(self, shape: tuple[int, ...]) -> str:
        found, wanted = ("×".join(map(str, sides)) for sides in (shape, self.shape))
        if self.steps is not None:
            return f"has the shape {found} after the transform, and the model takes {wanted}"
        return (
            f"has the shape {found} and the model takes {wanted}, but the guard does not know how "
            f"images are resampled for it. {_REMEDY}"
        )

    @property
    def _becomes_gray(self) -> bool:
        return any(isinstance(step, Grayscale) for step in self.steps or ())

    def _opaque_image(self, image: Image.Image) -> Image.Image:
        if image.has_transparency_data:
            # A palette with transparency converts without a warning only by way of RGBA.
            image = image.convert("RGBA")
            if self.background != "none":
                opacity = np.asarray(image.getchannel("A"))
                ground = Image.new("RGBA", image.size, self.background)
                image = Image.alpha_composite(ground, image)
                _refuse_a_vanished_picture(opacity, np.moveaxis(np.asarray(image), 2, 0))
        mode = "L" if self.shape[0] == 1 and not self._becomes_gray else "RGB"
        return image if image.mode == mode else image.convert(mode)  # which would copy it

    def _opaque_planes(self, samples: Samples) -> list[Image.Image]:
        """Each channel as floats from 0 to 255, since Pillow has no deep colour."""
        colours, opacity = samples.colours, samples.opacity
        scale = full_scale(colours.max(), samples.declared, self.white)
        check_range(colours.min(), colours.max(), scale)
        colours = colours * np.float32(255 / scale)
        if opacity is not None and self.background != "none":
            ground = np.array(self.background, np.float32)[:, None, None]
            colours = ground + opacity * (colours - ground)
            _refuse_a_vanished_picture(opacity, colours)
        colours = convert_channels(colours, 1) if self._becomes_gray else colours
        return list(map(Image.fromarray, convert_channels(colours, 1 if self.shape[0] == 1 else 3)))


class FileSettings(Settings):
    """How files become inputs, as a user says it."""

    transform: Steps | None = None
    """The steps that your model's images go through, before any normalisation."""
    background: Background | None = None
    """What shows through transparent pixels: white, or under a `transform` "none"."""
    upright: bool | None = None
    """Apply EXIF orientations. A `transform` does not by default, as torchvision does not."""
    white: Positive | None = None
    """The pixel value that means white, such as 4095 for 12-bit data."""

    def recipe(self, shape: tuple[int, ...], otherwise: Sequence[Step] | None = None) -> Recipe:
        """`otherwise` are the steps of our own, for use without a `transform`."""
        if self.transform is not None:
            usual = {"steps": self.transform, "upright": False, "background": "none"}
        else:
            usual = {} if otherwise is None else {"steps": otherwise, "upright": True}
        given = self.model_dump(include={"background", "upright", "white"}, exclude_none=True)
        return Recipe.model_validate({"shape": shape, **usual, **given})


def _needs_bytes_or_colour(step: Step) -> bool:
    return isinstance(step, Grayscale) or step == ToTensor(dtype="uint8")


def _refuse_a_vanished_picture(opacity: np.ndarray, planes: np.ndarray) -> None:
    if np.ptp(opacity) > 0 and np.ptp(planes, axis=(1, 2)).max() < 0.5:
        raise InputError(
            "is blank on the `background`, which has the colour of its ink: set another"
        )


def _as_unit_array(image: Picture) -> np.ndarray:
    if isinstance(image, Image.Image):
        return to_unit_range(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), 255)
    return to_unit_range(image.numpy(), 1 if image.is_floating_point() else 255)
