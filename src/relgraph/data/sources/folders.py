"""Images in one folder per class, with or without train and test folders above those."""

import hashlib
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relgraph.data.decoding.rasters import open_raster
from relgraph.data.decoding.recipe import Recipe
from relgraph.data.decoding.steps import final_size
from relgraph.data.settings import DatasetSettings
from relgraph.data.sources.base import Census, Listing, Pixels, Source
from relgraph.data.sources.folder_recipe import TimmModel, choose_recipe, common_size
from relgraph.data.sources.image_files import image_files, is_image, is_stray, subfolders
from relgraph.errors import InputError
from relgraph.settings import portable

_TRAIN = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")  # in order of preference


@dataclass(frozen=True)
class FolderPixels:
    files: list[Path]
    recipe: Recipe
    white: float
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.recipe.shape

    def read(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.stack([self.recipe.read(self.files[row]) for row in rows]) * self.white
        return np.asarray((pixels if self.dtype.kind == "f" else pixels.round()).astype(self.dtype))

    def digests(self, rows: np.ndarray) -> list[bytes]:
        return [hashlib.sha256(self.files[row].read_bytes()).digest() for row in rows]


class FolderSource(Source):
    def __init__(self, root: Path, settings: DatasetSettings, timm: TimmModel | None) -> None:
        self.root, self._settings, self._timm = root, settings, timm
        train_folder, other_folder = split_folders(root)
        train = classified_files(train_folder) if train_folder else []
        labelled = train + classified_files(other_folder)
        self.files = [path for path, _ in labelled]
        self._n_train = len(train) if train_folder else None
        self._classes = sorted({name for _, name in labelled})
        if train and (unseen := set(self._classes) - {name for _, name in train}):
            raise InputError(f"{other_folder} has classes that {train_folder} lacks: {unseen}")
        if len(self._classes) < 2:
            raise InputError(
                f"{root} needs one folder of images for each of at least two classes; "
                f"it has {self._classes or 'none'}"
            )
        index = {name: label for label, name in enumerate(self._classes)}
        self._labels = np.array([index[name] for _, name in labelled])

    def census(self) -> Census:
        with open_raster(self.files[0]) as first:
            given = self._settings.size or final_size(self._settings.transform or [])
            size = given or common_size([first.size])
        n_rest = len(self.files) - (self._n_train or 0)
        return Census(self._n_train, n_rest, len(self._classes), 3 * math.prod(size), given)

    @contextmanager
    def open(self) -> Iterator[tuple[Listing, Pixels]]:
        names = [portable(path.relative_to(self.root).as_posix()) for path in self.files]
        listing = Listing(self._labels, self._classes, self._n_train, self._groups(names), names)
        recipe = choose_recipe(self.files, self._settings, self._timm)
        yield listing, FolderPixels(self.files, *recipe)

    def _groups(self, names: list[str]) -> np.ndarray | None:
        if (pattern := self._settings.group) is None:
            return None
        groups = []
        for name in names:
            if (match := re.search(pattern, name)) is None:
                raise InputError(f"the `group` pattern {pattern!r} does not match {name}")
            groups.append(match[1] if match.groups() else match[0])
        return np.array(groups)


def split_folders(root: Path) -> tuple[Path | None, Path]:
    """The training folder, where there is a split, and the folder of the other images."""
    by_name = {folder.name.lower(): folder for folder in subfolders(root)}
    train, held_out = (
        next(
            (by_name[name] for name in names if name in by_name and _holds_classes(by_name[name])),
            None,
        )
        for names in (_TRAIN, _HELD_OUT)
    )
    if train and not held_out:
        for name in set(_HELD_OUT) & by_name.keys():
            raise InputError(
                f"{by_name[name]} has images outside class folders, which have no labels. "
                f"Sort them into classes, or set `path` to {train}"
            )
    return (train, held_out) if train and held_out else (None, train or held_out or root)


def _holds_classes(folder: Path) -> bool:
    """A folder called "train" with images directly in it is a class itself: of trains."""
    names = (path for path in folder.iterdir() if not is_stray(path.name))
    return bool(subfolders(folder)) and not any(map(is_image, names))


def classified_files(folder: Path) -> list[tuple[Path, str]]:
    return [
        (path, portable(class_folder.name))
        for class_folder in subfolders(folder)
        for path in image_files(class_folder)
    ]
