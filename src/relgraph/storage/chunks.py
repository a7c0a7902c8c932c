"""A zarr array's chunks, coded one by one so that threads share the work.

zarr's own arrays cannot append to a zip, and copy each chunk several times.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numcodecs import CRC32C, Blosc

from relgraph.settings import Json

_COMPRESSION: Json = {"cname": "lz4", "clevel": 5}
_BLOSC = Blosc(**_COMPRESSION, shuffle=Blosc.SHUFFLE)
_CHECKSUM = CRC32C()  # Blosc alone decodes a truncated chunk without complaint
_THREADS = 4
T = TypeVar("T")


@dataclass(frozen=True)
class ChunkedArray:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int

    @classmethod
    def from_metadata(cls, name: str, metadata: Json) -> Self:
        chunk_shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        return cls(name, tuple(metadata["shape"]), np.dtype(metadata["data_type"]), chunk_shape[0])

    def metadata(self) -> bytes:
        import zarr  # slow to import, and reading does without
        from zarr.codecs import BloscCodec, Crc32cCodec

        files: Json = {}
        zarr.create_array(
            zarr.storage.MemoryStore(files),
            shape=self.shape,
            chunks=(self.chunk_rows, *(max(1, size) for size in self.shape[1:])),
            dtype=self.dtype,
            compressors=[BloscCodec(**_COMPRESSION, shuffle="shuffle"), Crc32cCodec()],
        )
        return bytes(files["zarr.json"].to_bytes())

    @property
    def n_chunks(self) -> int:
        return math.ceil(self.shape[0] / self.chunk_rows) if all(self.shape) else 0

    def key(self, index: int) -> str:
        return f"{self.name}/c/{index}" + "/0" * (len(self.shape) - 1)


def encode(rows: np.ndarray) -> memoryview:
    return memoryview(_CHECKSUM.encode(_BLOSC.encode(np.ascontiguousarray(rows))))


def decode(chunk: bytes, rows: np.ndarray) -> None:
    _BLOSC.decode(_CHECKSUM.decode(chunk), rows)


def in_threads(code: Callable[..., T], count: int, *arguments: Iterable[object]) -> Iterator[T]:
    """`map` over `count` chunks. The caller's thread stays free for the file."""
    if count < 2:
        yield from map(code, *arguments)
    else:
        with ThreadPoolExecutor(_THREADS) as pool:
            yield from pool.map(code, *arguments)
