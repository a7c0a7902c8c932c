"""Streaming rows into a shard: a zarr 3 group in one zip file."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from relgraph.settings import Json
from relgraph.storage.atomic import atomic_path
from relgraph.storage.chunks import ChunkedArray, encode, in_threads
from relgraph.storage.header import Format
from relgraph.storage.tables import Column, Ragged, concatenate

_CHUNK_BYTES = 4 << 20

Chunks = dict[str, np.ndarray]


class _ArrayWriter:
    """Gives out whole chunks only, since a zip entry cannot be rewritten."""

    def __init__(self, name: str, rows: np.ndarray) -> None:
        chunk_rows = max(1, _CHUNK_BYTES // max(1, math.prod(rows.shape[1:]) * rows.itemsize))
        self.array = ChunkedArray(name, (0, *rows.shape[1:]), np.dtype(rows.dtype.name), chunk_rows)
        self._pending: list[np.ndarray] = []
        self._n_waiting = 0

    def append(self, rows: np.ndarray) -> Chunks:
        self._pending.append(rows.astype(self.array.dtype, copy=False))
        self._n_waiting += len(rows)
        return self._cut(self._n_waiting - self._n_waiting % self.array.chunk_rows)

    def close(self) -> Chunks:
        if not self.array.shape[0]:  # a short array is one chunk, without padding
            self.array = replace(self.array, chunk_rows=max(1, self._n_waiting))
        padding = -self._n_waiting % self.array.chunk_rows
        self._pending.append(np.zeros((padding, *self.array.shape[1:]), self.array.dtype))
        return self._cut(self._n_waiting)

    def _cut(self, count: int) -> Chunks:
        if not count:
            return {}
        rows, before, size = concatenate(self._pending), self.array, self.array.chunk_rows
        self._pending, self._n_waiting = [rows[count:].copy()], self._n_waiting - count
        self.array = replace(before, shape=(before.shape[0] + count, *before.shape[1:]))
        return {
            before.key(index): rows[at * size : (at + 1) * size]
            for at, index in enumerate(range(before.n_chunks, self.array.n_chunks))
        }


class ShardWriter:
    def __init__(self, archive: zipfile.ZipFile, fields: Json) -> None:
        self.fields = dict(fields)
        """Goes into the header when the shard is closed."""
        self._archive = archive
        self._arrays: dict[str, _ArrayWriter] = {}
        self._columns: dict[str, str] = {}
        self._rows = 0

    def append(self, columns: Mapping[str, Column]) -> None:
        self.append_beside(columns)
        self._rows += len(next(iter(columns.values())))

    def append_beside(self, columns: Mapping[str, Column]) -> None:
        """Further columns, for rows that were appended before."""
        chunks: Chunks = {}
        for name, column in columns.items():
            if isinstance(column, Ragged):
                self._columns[name] = "ragged"
                chunks |= self._append(name, column.values)
                chunks |= self._append(f"{name}_count", column.lengths)
            else:
                self._columns[name] = "dense"
                chunks |= self._append(name, column)
        self._write(chunks)

    def close(self, file_format: Format) -> None:
        self._write(
            {k: rows for array in self._arrays.values() for k, rows in array.close().items()}
        )
        for name, writer in self._arrays.items():
            self._archive.writestr(f"{name}/zarr.json", writer.array.metadata())
        header = file_format.header({**self.fields, "rows": self._rows, "columns": self._columns})
        group = {"zarr_format": 3, "node_type": "group", "attributes": header}
        self._archive.writestr("zarr.json", json.dumps(group))

    def _append(self, name: str, rows: np.ndarray) -> Chunks:
        if name not in self._arrays:
            self._arrays[name] = _ArrayWriter(name, rows)
        return self._arrays[name].append(rows)

    def _write(self, chunks: Chunks) -> None:
        encoded = in_threads(encode, len(chunks), chunks.values())
        for key, content in zip(chunks, encoded, strict=True):
            self._archive.writestr(key, content)


@contextmanager
def write_shard(path: str | Path, file_format: Format, fields: Json) -> Iterator[ShardWriter]:
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        writer = ShardWriter(archive, fields)
        yield writer
        writer.close(file_format)
