"""Streaming rows into a shard: a zarr 3 group in one zip file."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore

from relgraph.storage.atomic import atomic_path
from relgraph.storage.columns import Ragged, concatenate
from relgraph.storage.header import Format

_CHUNK_BYTES = 4 << 20
_UNBOUNDED = 1 << 40


class _ArrayWriter:
    """Has zarr encode whole chunks in memory, and moves each into the archive once.

    A zip entry cannot be rewritten, which rules out appending through zarr's own ZipStore.
    """

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        self._encoded: dict[str, Any] = {}
        self._array: Any = None
        self._pending: list[np.ndarray] = []
        self._written = self._waiting = 0

    def append(self, rows: np.ndarray) -> None:
        self._pending.append(rows)
        self._waiting += len(rows)
        chunk = max(1, _CHUNK_BYTES // max(1, math.prod(rows.shape[1:]) * rows.itemsize))
        if self._waiting >= chunk:
            self._write(self._waiting - self._waiting % chunk, chunk)

    def close(self) -> None:
        self._write(self._waiting, chunk=max(1, self._waiting))
        metadata = json.loads(self._encoded["zarr.json"].to_bytes())
        metadata["shape"][0] = self._written
        self._archive.writestr(f"{self._name}/zarr.json", json.dumps(metadata))

    def _write(self, count: int, chunk: int) -> None:
        rows = concatenate(self._pending)
        if self._array is None:
            self._array = zarr.create_array(
                MemoryStore(self._encoded),
                shape=(_UNBOUNDED, *rows.shape[1:]),
                chunks=(chunk, *(max(1, size) for size in rows.shape[1:])),
                dtype=rows.dtype,
                # Blosc alone decodes a truncated chunk without complaint.
                compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()],
                # Then an absent chunk is always damage, never a chunk of zeros.
                config={"write_empty_chunks": True},
            )
        if count:
            self._array[self._written : self._written + count] = rows[:count]
        self._written += count
        self._pending, self._waiting = [rows[count:].copy()], len(rows) - count
        for key in sorted(self._encoded.keys() - {"zarr.json"}):
            self._archive.writestr(f"{self._name}/{key}", self._encoded.pop(key).to_bytes())


class ShardWriter:
    def __init__(self, archive: zipfile.ZipFile, fields: Mapping[str, Any]) -> None:
        self.fields = dict(fields)
        """Goes into the header when the shard is closed."""
        self._archive = archive
        self._arrays: dict[str, _ArrayWriter] = {}
        self._columns: dict[str, str] = {}
        self._rows = 0

    def append(self, columns: Mapping[str, np.ndarray | Ragged]) -> None:
        for name, column in columns.items():
            if isinstance(column, Ragged):
                self._columns[name] = "ragged"
                self._array(name).append(column.values)
                self._array(f"{name}_count").append(column.lengths)
            else:
                self._columns[name] = "dense"
                self._array(name).append(column)
        self._rows += len(next(iter(columns.values())))

    def close(self, file_format: Format) -> None:
        for array in self._arrays.values():
            array.close()
        header = file_format.header({**self.fields, "rows": self._rows, "columns": self._columns})
        group = {"zarr_format": 3, "node_type": "group", "attributes": header}
        self._archive.writestr("zarr.json", json.dumps(group))

    def _array(self, name: str) -> _ArrayWriter:
        if name not in self._arrays:
            self._arrays[name] = _ArrayWriter(self._archive, name)
        return self._arrays[name]


@contextmanager
def write_shard(
    path: str | Path, file_format: Format, fields: Mapping[str, Any]
) -> Iterator[ShardWriter]:
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        writer = ShardWriter(archive, fields)
        yield writer
        writer.close(file_format)
