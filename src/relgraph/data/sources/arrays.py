"""Images and labels given as arrays, in whichever layout and type."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from relgraph.data.decoding.levels import white_level
from relgraph.data.duplicates import image_digests
from relgraph.data.pixels import blocks, convert_channels, to_nchw
from relgraph.data.settings import DatasetSettings
from relgraph.data.sources.base import Census, Listing, Pixels, Source
from relgraph.data.sources.npz import DiskArray, NpzFile
from relgraph.errors import InputError

MAX_CLASSES = 100_000


class ArrayPixels:
    """The images of one or more arrays in a row, checked and converted as they are read."""

    def __init__(
        self, arrays: Sequence[np.ndarray | DiskArray], settings: DatasetSettings, where: str
    ) -> None:
        self._arrays, self._settings, self._where = arrays, settings, where
        self._starts = np.cumsum([0, *map(len, arrays)])
        samples = [self._arrange(array[np.arange(1)]) for array in arrays]
        if len({(sample.shape, sample.dtype.kind == "f") for sample in samples}) > 1:
            found = " and ".join(f"{sample.shape[1:]} {sample.dtype}" for sample in samples)
            raise InputError(f"{where}: the training and test images differ: {found}")
        self.shape: tuple[int, int, int] = samples[0].shape[1:]
        self.white = self._white_level(np.result_type(*samples))
        is_float = samples[0].dtype.kind == "f" or self.white >= 2**16
        self._dtype = np.float32 if is_float else np.min_scalar_type(int(self.white))

    def read(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self.shape), self._dtype)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.unique(owners):
            within = rows[owners == owner] - self._starts[owner]
            images[owners == owner] = self._arrange(self._arrays[owner][within])
        return images

    def digests(self, rows: np.ndarray) -> list[bytes]:
        return image_digests(self.read(rows))

    def _arrange(self, images: np.ndarray) -> np.ndarray:
        if images.dtype.kind not in "buif":
            raise InputError(f"{self._where}: images must be numbers, not {images.dtype}")
        images = to_nchw(images, self._settings.layout, self._where)
        return convert_channels(images, self._settings.channels or images.shape[1])

    def _white_level(self, dtype: np.dtype) -> float:
        if dtype == np.uint8 and self._settings.white is None:
            return 255.0
        extremes = [
            (block.min(), block.max())
            for array in self._arrays
            for rows in blocks(np.arange(len(array)), math.prod(self.shape))
            for block in [array[rows]]
        ]
        darkest, brightest = float(np.min(extremes)), float(np.max(extremes))
        if not np.isfinite([darkest, brightest]).all():
            raise InputError(f"{self._where}: the images hold NaN or infinite values")
        white = self._settings.white or (1.0 if dtype.kind in "fb" else white_level(brightest))
        if darkest < 0 or brightest > white:
            raise InputError(
                f"{self._where}: pixel values run from {darkest:g} to {brightest:g}, outside 0 to "
                f"{white:g}. Give images before normalisation (the model takes `mean` and `std`), "
                "and set `white` if their full scale is another"
            )
        return white


def parse_labels(labels: np.ndarray, where: str) -> tuple[np.ndarray, list[str]]:
    """Class indices and class names, from indices, one-hot rows or names."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "US":
        names, indices = np.unique(labels.astype(str), return_inverse=True)
        return indices, names.tolist()
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1), [str(index) for index in range(labels.shape[1])]
    if labels.ndim != 1 or not ((labels >= 0) & (labels < MAX_CLASSES) & (labels % 1 == 0)).all():
        raise InputError(
            f"{where}: labels must be one class per image: whole numbers from 0 to "
            f"{MAX_CLASSES - 1}, one-hot rows, or names"
        )
    return labels.astype(np.int64), [str(index) for index in range(int(labels.max()) + 1)]


class NpzSource(Source):
    def __init__(self, path: Path, settings: DatasetSettings, output: Path | None = None) -> None:
        self._file, self._settings, self._output = NpzFile(path), settings, output
        self._suffixes = self._find_arrays()
        self._shapes = [self._file.shape(f"x{suffix}") for suffix in self._suffixes]
        self._listing = self._list()

    def census(self) -> Census:
        n_train, classes = self._listing.n_train, self._listing.classes
        shape, dtype = self._file.describe(f"x{self._suffixes[0]}")
        none = to_nchw(np.empty((0, *shape[1:])), self._settings.layout, str(self._file.path))
        levels = 255 if dtype == np.uint8 and self._settings.white is None else None
        sizes = self._shapes[-1][0], len(classes), math.prod(shape[1:])
        return Census(n_train, *sizes, (none.shape[2], none.shape[3]), levels)

    @contextmanager
    def open(self) -> Iterator[tuple[Listing, Pixels]]:
        with ExitStack() as stack:
            arrays = [
                stack.enter_context(self._file.on_disk(f"x{suffix}", self._output))
                for suffix in self._suffixes
            ]
            yield self._listing, ArrayPixels(arrays, self._settings, str(self._file.path))

    def _find_arrays(self) -> list[str]:
        for suffixes in (["_train", "_test"], [""], ["_test"], ["_train"]):
            if any(f"x{suffix}" not in self._file.keys for suffix in suffixes):
                continue
            if all(f"y{suffix}" in self._file.keys for suffix in suffixes):
                return suffixes
            break
        raise InputError(
            f"{self._file.path} must hold x_train, y_train, x_test and y_test, or x and y; "
            f"it holds {', '.join(self._file.keys)}"
        )

    def _per_image(self, name: str) -> np.ndarray:
        parts = []
        for suffix, shape in zip(self._suffixes, self._shapes, strict=True):
            if f"{name}{suffix}" not in self._file.keys:
                raise InputError(f"{self._file.path} lacks `{name}{suffix}`")
            parts.append(self._file.load(f"{name}{suffix}"))
            if not shape or not shape[0] or parts[-1].shape[:1] != shape[:1]:
                raise InputError(
                    f"{self._file.path}: `x{suffix}` has the shape {shape} and `{name}{suffix}` "
                    f"{parts[-1].shape}; both need one row per image"
                )
        return np.concatenate([part.reshape(len(part), -1) for part in parts])

    def _list(self) -> Listing:
        raw_labels = self._per_image("y")
        labels, classes = parse_labels(raw_labels, str(self._file.path))
        if "classes" in self._file.keys and raw_labels.dtype.kind not in "US":
            names = self._file.load("classes").astype(str).ravel().tolist()
            if len(names) < len(classes):
                raise InputError(
                    f"{self._file.path}: `classes` has {len(names)} names, and the labels go up "
                    f"to {len(classes) - 1}"
                )
            classes = names
        if len(np.unique(labels)) < 2:
            raise InputError(f"{self._file.path} needs images of at least two classes")
        has_groups = any(key.startswith("groups") for key in self._file.keys)
        groups = self._per_image("groups").ravel() if has_groups else None
        n_train = self._shapes[0][0] if len(self._shapes) == 2 else None
        return Listing(labels, classes, n_train, groups)
