"""Reading a user's .npz file without unpickling it, and without holding it in memory."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from relgraph.data.decoding.levels import array_scale
from relgraph.data.pixels import blocks
from relgraph.errors import InputError
from relgraph.storage.atomic import scratch_file


@dataclass(frozen=True)
class DiskArray:
    """An .npy file that is mapped only during a read, so that read pages do not pile up."""

    path: Path

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.load(self.path, mmap_mode="r").shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.load(self.path, mmap_mode="r")[rows])

    def scale(self, white: float | None, where: str) -> float:
        """The value that means white in the whole array."""
        first = self[np.arange(1)]
        try:
            if first.dtype.kind not in "fiu" or first.itemsize == 1:
                return array_scale(first.dtype, 0, white)
            parts = blocks(np.arange(len(self)), first.size)
            brightest = np.fmax.reduce([np.fmax.reduce(self[rows], None) for rows in parts])
            return array_scale(first.dtype, brightest, white)
        except InputError as error:
            raise InputError(f"{where} {error}") from None


class NpzFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._naming_damage(), zipfile.ZipFile(path) as archive:
            self._members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

    @property
    def keys(self) -> list[str]:
        """The arrays' names, in lower case."""
        return list(self._members)

    def shape(self, key: str) -> tuple[int, ...]:
        return self.describe(key)[0]

    def describe(self, key: str) -> tuple[tuple[int, ...], np.dtype]:
        """An array's shape and type, without reading it."""
        with self._member(key) as member:
            is_first_version = np.lib.format.read_magic(member) == (1, 0)
            if is_first_version:
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(member)
        if dtype.hasobject:
            raise InputError(
                f"{self.path}: `{key}` holds pickled Python objects, which are never loaded. "
                "Save it as one array of numbers or of strings"
            )
        return shape, dtype

    def load(self, key: str) -> np.ndarray:
        self.shape(key)
        with self._member(key) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    @contextmanager
    def on_disk(self, key: str, output: Path | None) -> Iterator[DiskArray]:
        """Unpack an array beside a job's output, where any row can be read."""
        self.shape(key)
        with scratch_file(output) as unpacked:
            with self._member(key) as member, unpacked.open("wb") as file:
                shutil.copyfileobj(member, file)
            yield DiskArray(unpacked)

    @contextmanager
    def _member(self, key: str) -> Iterator[IO[bytes]]:
        with (
            self._naming_damage(),
            zipfile.ZipFile(self.path) as archive,
            archive.open(self._members[key]) as member,
        ):
            yield member

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise InputError(f"{self.path} is not a readable .npz file: {error}") from error


def count_copies(file: NpzFile) -> int:
    """Of an adversarial set made elsewhere."""
    if "x" not in file.keys or "source_id" not in file.keys:
        raise InputError(f"{file.path} must hold x and source_id; it holds {', '.join(file.keys)}")
    images, ids = file.shape("x"), file.shape("source_id")
    if not images or not images[0] or ids != images[:1]:
        raise InputError(f"{file.path}: `x` has the shape {images}, and `source_id` {ids}")
    return images[0]
