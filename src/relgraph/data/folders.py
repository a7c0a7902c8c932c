"""Images in one folder per class, with or without train and test folders above those."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relgraph.data.decoding import Decoding, brightest_value, file_traits
from relgraph.data.listing import IMAGE_SUFFIXES, image_files, is_stray, portable, subfolders
from relgraph.data.settings import DatasetSettings
from relgraph.data.source import Census, Listing, Pixels, Source, white_level
from relgraph.errors import InputError

_TRAIN = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")  # in order of preference
_LARGEST_KEPT_SIDE = 512
_DEFAULT_SIDE = 224


@dataclass(frozen=True)
class FolderPixels:
    files: list[Path]
    decoding: Decoding

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.decoding.shape

    @property
    def white(self) -> float:
        return self.decoding.white

    def read(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self.decoding.read(self.files[row]) for row in rows])


class FolderSource(Source):
    def __init__(self, root: Path, settings: DatasetSettings) -> None:
        self.root, self._settings = root, settings
        train_folder, other_folder = _split_folders(root)
        train = _classified_files(train_folder) if train_folder else []
        labelled = train + _classified_files(other_folder)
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
        size = self._settings.size or _common_size([file_traits(self.files[0]).size])
        n_rest = len(self.files) - (self._n_train or 0)
        return Census(self._n_train, n_rest, len(self._classes), 3 * math.prod(size))

    @contextmanager
    def open(self) -> Iterator[tuple[Listing, Pixels]]:
        names = [portable(path.relative_to(self.root).as_posix()) for path in self.files]
        listing = Listing(self._labels, self._classes, self._n_train, self._groups(names), names)
        yield listing, FolderPixels(self.files, choose_decoding(self.files, self._settings))

    def _groups(self, names: list[str]) -> np.ndarray | None:
        if (pattern := self._settings.group) is None:
            return None
        groups = []
        for name in names:
            if (match := re.search(pattern, name)) is None:
                raise InputError(f"the `group` pattern {pattern!r} does not match {name}")
            groups.append(match[1] if match.groups() else match[0])
        return np.array(groups)


def choose_decoding(files: list[Path], settings: DatasetSettings) -> Decoding:
    traits = [file_traits(path) for path in files]
    channels = settings.channels or (1 if all(trait.gray for trait in traits) else 3)
    shape = (channels, *(settings.size or _common_size([trait.size for trait in traits])))
    deep = [brightest_value(path) for path, t in zip(files, traits, strict=True) if t.deep]
    if not deep:
        return Decoding(shape, settings.white or 255.0, settings.crop)
    brightest = max(value for value, _ in deep)
    if any(is_float for _, is_float in deep):
        return Decoding(shape, settings.white or 1.0, settings.crop, "float32")
    white = settings.white or white_level(brightest)
    return Decoding(shape, white, settings.crop, "uint16" if white < 2**16 else "float32")


def _common_size(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    if len(set(sizes)) == 1 and max(sizes[0]) <= _LARGEST_KEPT_SIDE:
        return sizes[0]
    side = min(int(np.median([min(size) for size in sizes])), _DEFAULT_SIDE)
    return side, side


def _split_folders(root: Path) -> tuple[Path | None, Path]:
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
    return bool(subfolders(folder)) and not any(p.suffix.lower() in IMAGE_SUFFIXES for p in names)


def _classified_files(folder: Path) -> list[tuple[Path, str]]:
    return [
        (path, portable(class_folder.name))
        for class_folder in subfolders(folder)
        for path in image_files(class_folder)
    ]
