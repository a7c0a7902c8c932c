"""Named arrays with a header, as one safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from relgraph.errors import StoreError
from relgraph.storage.atomic import atomic_path
from relgraph.storage.header import Format, Header

Arrays = dict[str, np.ndarray]


def write_tensors(
    path: str | Path, file_format: Format, fields: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    metadata = {"relgraph": json.dumps(file_format.header(fields))}
    # safetensors writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic_path(path) as partial:
        partial.write_bytes(save(contiguous, metadata))


def read_tensors(path: str | Path, file_format: Format) -> tuple[Header, Arrays]:
    with _open(path) as file:
        return _header(file, path, file_format), file.get_tensors()


def read_header(path: str | Path, file_format: Format) -> Header:
    with _open(path) as file:
        return _header(file, path, file_format)


def with_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def _open(path: str | Path) -> Any:
    try:
        return safe_open(path, framework="numpy")
    except (SafetensorError, OSError) as error:
        raise StoreError(f"{path} is missing or damaged: {error}") from error


def _header(file: Any, path: str | Path, file_format: Format) -> Header:
    header = json.loads((file.metadata() or {}).get("relgraph", "{}"))
    file_format.check(header, Path(path))
    return header
