"""Reading shards lazily, alone or as one store."""

import json
import math
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from relgraph.errors import StoreError
from relgraph.settings import Json
from relgraph.storage.chunks import ChunkedArray, decode, in_threads
from relgraph.storage.header import Format
from relgraph.storage.tables import Chain, Column, Ragged, Table, is_range


class _Recent:
    """The chunks last decoded for each column, so that reading row by row decodes each once.

    A store's shards share one, which keeps its size independent of their number.
    """

    def __init__(self) -> None:
        self.spans: dict[str, tuple[Path, range, np.ndarray]] = {}


class Shard(Table):
    def __init__(self, path: str | Path, file_format: Format, recent: _Recent | None = None):
        self.path = Path(path)
        self._recent = recent or _Recent()
        self._offsets: dict[str, np.ndarray] = {}
        with self._opened() as archive:
            self.header: Json = json.loads(archive.read("zarr.json")).get("attributes", {})
            file_format.check(self.header, self.path)
            self._arrays = {name: _whole_array(archive, name) for name in self._array_names()}

    @property
    def columns(self) -> Collection[str]:
        return list(self.header["columns"])

    def __len__(self) -> int:
        return int(self.header["rows"])

    def take(self, column: str, rows: np.ndarray) -> Column:
        if self.header["columns"][column] == "ragged":
            return self._take_ragged(column, rows)
        array = self._arrays[column]
        if is_range(rows):
            return self._span(array, int(rows[0]), int(rows[-1]) + 1)
        result = np.empty((len(rows), *array.shape[1:]), array.dtype)
        chunks, within = np.divmod(rows, array.chunk_rows)
        for chunk in np.unique(chunks).tolist():
            in_chunk = chunks == chunk
            result[in_chunk] = self._recent_chunks(array, chunk, chunk + 1)[within[in_chunk]]
        return result

    def _take_ragged(self, column: str, rows: np.ndarray) -> Ragged:
        if column not in self._offsets:
            counts = self._span(self._arrays[f"{column}_count"], 0, len(self))
            self._offsets[column] = np.concatenate([[0], np.cumsum(counts)])
        first, last = (rows.min(), rows.max()) if len(rows) else (0, -1)
        offsets = self._offsets[column][first : last + 2]
        values = self._span(self._arrays[column], int(offsets[0]), int(offsets[-1]))
        return Ragged(values, offsets - offsets[0])[rows - first]

    def _span(self, array: ChunkedArray, start: int, stop: int) -> np.ndarray:
        first, skipped = divmod(start, array.chunk_rows)
        chunks = first, math.ceil(stop / array.chunk_rows)
        wanted = slice(skipped, skipped + stop - start)
        if stop - start > array.chunk_rows:
            return self._decode(array, *chunks)[wanted]
        return self._recent_chunks(array, *chunks)[wanted].copy()

    def _recent_chunks(self, array: ChunkedArray, first: int, stop: int) -> np.ndarray:
        """The rows from the start of chunk `first`, through chunk `stop` − 1 at the least."""
        path, held, rows = self._recent.spans.get(array.name, (None, range(0), np.empty(0)))
        if path != self.path or first < held.start or stop > held.stop:
            held, rows = range(first, stop), self._decode(array, first, stop)
            self._recent.spans[array.name] = self.path, held, rows
        return rows[(first - held.start) * array.chunk_rows :]

    def _decode(self, array: ChunkedArray, first: int, stop: int) -> np.ndarray:
        rows = np.empty(((stop - first) * array.chunk_rows, *array.shape[1:]), array.dtype)
        if rows.size:
            with self._opened() as archive:
                chunks = (archive.read(array.key(index)) for index in range(first, stop))
                list(in_threads(decode, stop - first, chunks, np.split(rows, stop - first)))
        return rows

    def _array_names(self) -> Iterator[str]:
        for name, kind in self.header["columns"].items():
            yield from [name, f"{name}_count"] if kind == "ragged" else [name]

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        # Opened for each read: a store may have more shards than a process may have open files.
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, KeyError, OSError, EOFError, RuntimeError, ValueError) as error:
            raise StoreError(
                f"the store {self.path} is missing or damaged ({error}). "
                "Delete that file and run the workflow again"
            ) from error


def _whole_array(archive: zipfile.ZipFile, name: str) -> ChunkedArray:
    """Raises KeyError for an absent chunk, so that damage shows when the store is opened."""
    array = ChunkedArray.from_metadata(name, json.loads(archive.read(f"{name}/zarr.json")))
    for index in range(array.n_chunks):
        archive.getinfo(array.key(index))
    return array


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
