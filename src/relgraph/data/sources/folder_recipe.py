"""Choosing one recipe for all the files of a folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relgraph.data.decoding.files import ImageFile
from relgraph.data.decoding.levels import white_level
from relgraph.data.decoding.rasters import DeepRaster, open_raster, turned_size
from relgraph.data.decoding.recipe import Recipe
from relgraph.data.decoding.steps import Fit, Grayscale, Step, ToTensor
from relgraph.data.decoding.transforms import from_timm
from relgraph.data.settings import DatasetSettings
from relgraph.plugins import create_timm_model

_LARGEST_KEPT_SIDE = 512
_DEFAULT_SIDE = 224


@dataclass(frozen=True)
class TimmModel:
    """The model that the images are for, whose published recipe is the default."""

    name: str
    channels: int
    resize: Sequence[int] | None
    trains: bool


@dataclass(frozen=True)
class _Traits:
    size: tuple[int, int]
    is_gray: bool
    white: float | None
    """Of a file of deep integers."""
    is_float: bool


def choose_recipe(
    files: Sequence[Path | ImageFile], settings: DatasetSettings, timm: TimmModel | None
) -> tuple[Recipe, float, np.dtype]:
    """With the white level and the type in which its results are stored without loss."""
    traits = [_traits(path, settings.upright is not False) for path in files]
    sizes, has_floats = [file.size for file in traits], any(file.is_float for file in traits)
    white = settings.white or max((file.white for file in traits if file.white), default=None)
    steps = settings.transform if timm is None else _timm_steps(timm, sizes)
    settings = settings.model_copy(update={"white": None if has_floats and white == 1 else white})
    if timm is not None and not timm.trains:  # it has only ever seen files as timm opens them
        settings = settings.model_copy(
            update={"transform": steps, "channels": settings.channels or timm.channels}
        )
    channels = settings.channels or (1 if all(file.is_gray for file in traits) else 3)
    if steps is None:
        size = settings.size or common_size(sizes)
        recipe = settings.recipe((channels, *size), [Fit(size=size, crop=settings.crop)])
    else:
        channels = next((s.channels for s in steps if isinstance(s, Grayscale)), channels)
        shape = settings.recipe((channels, 0, 0), steps).decode(files[0]).shape
        recipe = settings.recipe(shape, steps)
    # After `to-tensor`, a resized image no longer lies on its file's levels.
    on_levels = ToTensor() not in recipe.steps[:-1] if recipe.steps else True
    if has_floats or not on_levels or (white or 0) >= 2**16:
        return recipe, 1.0, np.dtype(np.float32)
    return recipe, white or 255.0, np.min_scalar_type(int(white or 255))


def common_size(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    if len(set(sizes)) == 1 and max(sizes[0]) <= _LARGEST_KEPT_SIDE:
        return sizes[0]
    side = min(int(np.median([min(size) for size in sizes])), _DEFAULT_SIDE)
    return side, side


def _traits(path: Path | ImageFile, upright: bool) -> _Traits:
    with open_raster(path) as raster:
        size, white, is_float = raster.size, None, False
        if isinstance(raster, DeepRaster):
            samples = raster.samples()
            is_float = samples.declared is None
            white = samples.declared and white_level(samples.colours.max(), samples.declared)
        # Pillow decodes a whole PNG to look for EXIF data, which a square image can do without.
        if upright and size[0] != size[1]:
            size = turned_size(size, raster.orientation)
        return _Traits(size, raster.is_gray, white, is_float)


def _timm_steps(timm: TimmModel, sizes: list[tuple[int, int]]) -> Sequence[Step] | None:
    published = create_timm_model(timm.name).pretrained_cfg
    size = tuple(timm.resize or published["input_size"][1:])
    # A model that is trained here enlarges small images itself, which keeps attacks at their size.
    if timm.trains and len(set(sizes)) == 1 and np.less_equal(sizes[0], size).all():
        return None
    return from_timm(published | {"input_size": (3, *size)}).steps
