"""Named arrays with a header, as one safetensors file."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from relgraph.errors import StoreError
from relgraph.settings import Json
from relgraph.storage.atomic import atomic_path
from relgraph.storage.header import Format

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


def write_tensors(path: str | Path, file_format: Format, fields: Json, arrays: Arrays) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = json.dumps(file_format.header({**fields, "checksummed": True}))
    metadata = {"relgraph": header, "sha256": _checksum(header, contiguous)}
    with atomic_path(path, file_format.is_private) as partial:
        partial.write_bytes(save(contiguous, metadata))


def read_tensors(path: str | Path, file_format: Format) -> tuple[Json, Arrays]:
    with _opened(path) as file:
        header, metadata = _header(file, path, file_format), file.metadata()
        arrays = file.get_tensors()
    # The earliest files have neither mark, and no single damage removes both.
    has_checksum = "sha256" in metadata or "checksummed" in header
    if has_checksum and metadata.get("sha256") != _checksum(metadata["relgraph"], arrays):
        raise StoreError(
            f"{path} is damaged: its checksum does not match. Restore it, or make it again"
        )
    return header, arrays


def read_header(path: str | Path, file_format: Format) -> Json:
    """Quick, and so not checked against the checksum."""
    with _opened(path) as file:
        return _header(file, path, file_format)


def with_prefix(prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def _checksum(header: str, arrays: Arrays) -> str:
    checksum = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        checksum.update(
            array.astype(array.dtype.newbyteorder("<"), copy=False).ravel().view("u1").data
        )
    return checksum.hexdigest()


@contextmanager
def _opened(path: str | Path) -> Iterator[safe_open]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{path} is missing or damaged: {error}") from error


def _header(file: safe_open, path: str | Path, file_format: Format) -> Json:
    header: Json = json.loads((file.metadata() or {}).get("relgraph", "{}"))
    file_format.check(header, Path(path))
    return header
