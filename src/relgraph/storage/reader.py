"""Reading shards lazily, alone or as one store."""

import itertools
import json
import math
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import ZipStore

from relgraph.errors import StoreError
from relgraph.storage.columns import Ragged, is_range
from relgraph.storage.header import Format, Header
from relgraph.storage.tables import Chain, Table


class _Recent:
    """The chunks last decoded for each column, so that reading row by row decodes each once.

    A store's shards share one, which keeps its size independent of their number.
    """

    def __init__(self) -> None:
        self.spans: dict[str, tuple[Path, int, np.ndarray]] = {}


class Shard(Table):
    def __init__(self, path: str | Path, file_format: Format, recent: _Recent | None = None):
        self.path = Path(path)
        self._recent = recent or _Recent()
        self._offsets: dict[str, np.ndarray] = {}
        with self._naming_damage(), zipfile.ZipFile(self.path) as archive:
            self.header: Header = json.loads(archive.read("zarr.json")).get("attributes", {})
            file_format.check(self.header, self.path)
            self._chunk_rows = {name: _check_chunks(archive, name) for name in self._array_names()}

    @property
    def columns(self) -> Collection[str]:
        return self.header["columns"].keys()

    def __len__(self) -> int:
        return self.header["rows"]

    def take(self, column: str, rows: np.ndarray) -> Any:
        if self.header["columns"][column] == "ragged":
            return self._take_ragged(column, rows)
        if is_range(rows):
            return self._span(column, int(rows[0]), int(rows[-1]) + 1)
        with self._array(column) as array:
            return array.oindex[rows] if len(rows) else np.empty((0, *array.shape[1:]), array.dtype)

    def _take_ragged(self, column: str, rows: np.ndarray) -> Ragged:
        if column not in self._offsets:
            with self._array(f"{column}_count") as counts:
                self._offsets[column] = np.concatenate([[0], np.cumsum(counts[:])])
        first, last = (rows.min(), rows.max()) if len(rows) else (0, -1)
        offsets = self._offsets[column][first : last + 2]
        values = self._span(column, int(offsets[0]), int(offsets[-1]))
        return Ragged(values, offsets - offsets[0])[rows - first]

    def _span(self, name: str, start: int, stop: int) -> np.ndarray:
        chunk = self._chunk_rows[name]
        if stop - start > chunk:
            with self._array(name) as array:
                return array[start:stop]
        path, first, decoded = self._recent.spans.get(name, (None, 0, np.empty(0)))
        if path != self.path or start < first or stop > first + len(decoded):
            first = start - start % chunk
            with self._array(name) as array:
                decoded = array[first : math.ceil(stop / chunk) * chunk]
            self._recent.spans[name] = self.path, first, decoded
        return decoded[start - first : stop - first].copy()

    def _array_names(self) -> Iterator[str]:
        for name, kind in self.header["columns"].items():
            yield from [name, f"{name}_count"] if kind == "ragged" else [name]

    @contextmanager
    def _array(self, name: str) -> Iterator[Any]:
        # Opened for each read: a store may have more shards than a process may have open files.
        with self._naming_damage():
            store = ZipStore(self.path, mode="r")
            array = zarr.open_array(store, path=name, mode="r", zarr_format=3)
            try:
                yield array
            finally:
                store.close()

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, KeyError, OSError, EOFError, RuntimeError, ValueError) as error:
            raise StoreError(
                f"the store {self.path} is missing or damaged ({error}). "
                "Delete that file and run the workflow again"
            ) from error


def _check_chunks(archive: zipfile.ZipFile, name: str) -> int:
    """Raise KeyError for an absent chunk, which zarr would read as zeros. Give a chunk's rows."""
    metadata = json.loads(archive.read(f"{name}/zarr.json"))
    chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    grid = [range(-(-size // step)) for size, step in zip(metadata["shape"], chunk, strict=True)]
    for position in itertools.product(*grid):
        archive.getinfo("/".join([name, "c", *map(str, position)]))
    return chunk[0]


class Store(Chain):
    """All the shards of an artifact, read as one table."""

    def __init__(self, paths: Sequence[str | Path], file_format: Format) -> None:
        recent = _Recent()
        self.shards = [Shard(path, file_format, recent) for path in paths]
        self.header = self.shards[0].header
        super().__init__(self.shards)

    @classmethod
    def open(cls, path: str | Path, file_format: Format) -> "Store":
        """Open one shard file, or a folder that must hold every shard of one artifact."""
        path = Path(path)
        if not path.is_dir():
            return cls([path], file_format)
        if not (paths := sorted(path.glob("[0-9]*.zip"))):
            raise StoreError(f"{path} holds no relgraph-{file_format.name} shards")
        store = cls(paths, file_format)
        found = [shard.header["shard"] for shard in store.shards]
        count = found[0][1]
        if found != [[index, count] for index in range(count)]:
            raise StoreError(
                f"the store {path} is incomplete: it should have shards 0 to {count - 1}, and has "
                f"{[index for index, _ in found]}. Run the workflow again"
            )
        return store
