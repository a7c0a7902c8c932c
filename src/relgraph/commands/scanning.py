"""Scanning files as a stream, with a row for every input, readable or not."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch

from relgraph.data.arrays import to_nchw
from relgraph.data.decoding import Decoding
from relgraph.data.listing import IMAGE_SUFFIXES, image_files
from relgraph.data.npz import DiskArray, NpzFile
from relgraph.data.store import array_to_unit_range, to_unit_range
from relgraph.errors import InputError, RelgraphError
from relgraph.evaluation.formats import spreadsheet_text
from relgraph.guard import Guard

COLUMNS = ("file", "index", "status", "prediction", "score", "p_value", "flagged", "error")
_ARRAY_SUFFIXES = {".npy", ".npz"}
_IMAGE_KEYS = ("x", "images", "x_test")
_BATCH_BYTES = 32 << 20
_LARGEST_REUSED_BLOCK = 31 << 20

Row = dict[str, Any]
Item = tuple[Row, np.ndarray | None]


def scan_paths(guard: Guard, paths: Iterable[Path]) -> Iterator[Row]:
    # glibc reuses blocks up to the largest yet freed, and maps each larger one afresh: mallopt(3).
    bytes(_LARGEST_REUSED_BLOCK)
    decoding = guard.contents.decoding
    items = (item for path in paths for item in _read(path, decoding))
    size = int(np.clip(_BATCH_BYTES // (4 * np.prod(decoding.shape)), 1, 256))
    while batch := list(islice(items, size)):
        _judge(guard, [(row, image) for row, image in batch if image is not None])
        yield from (row for row, _ in batch)


def row_writer(stream: TextIO, as_json: bool) -> Callable[[Row], object]:
    if as_json:
        return lambda row: stream.write(json.dumps(row) + "\n")
    writer = csv.DictWriter(stream, COLUMNS, lineterminator="\r\n")
    writer.writeheader()
    return lambda row: writer.writerow(
        {name: spreadsheet_text(v) if isinstance(v, str) else v for name, v in row.items()}
    )


def _row(path: Path, index: int | None = None, error: object = None) -> Row:
    """A row counts as failed until a verdict replaces that."""
    name, message = (None if text is None else _printable(text) for text in (path, error))
    return dict.fromkeys(COLUMNS) | {
        "file": name,
        "index": index,
        "status": "failed",
        "error": message,
    }


def _printable(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()


def _judge(guard: Guard, items: list[tuple[Row, np.ndarray]]) -> None:
    if not items:
        return
    try:
        verdicts = guard.scan(torch.from_numpy(np.stack([image for _, image in items])))
    except RelgraphError as error:
        if len(items) == 1:
            items[0][0]["error"] = str(error)
        else:  # find the inputs at fault
            _judge(guard, items[: len(items) // 2])
            _judge(guard, items[len(items) // 2 :])
        return
    for (row, _), verdict in zip(items, verdicts.to_dict("records"), strict=True):
        row |= verdict | {"status": "flagged" if verdict["flagged"] else "clean"}


def _read(path: Path, decoding: Decoding) -> Iterator[Item]:
    try:
        if path.is_dir():
            files = list(image_files(path, IMAGE_SUFFIXES | _ARRAY_SUFFIXES))
            if not files:
                raise InputError(f"{path} holds no images")
            for file in files:
                yield from _read(file, decoding)
        elif path.suffix.lower() in _ARRAY_SUFFIXES:
            yield from _read_array(path, decoding)
        else:
            yield _row(path), to_unit_range(decoding.read(path), decoding.white)
    except (ValueError, OSError, EOFError) as error:
        yield _row(path, error=error), None


def _read_array(path: Path, decoding: Decoding) -> Iterator[Item]:
    channels, height, width = shape = decoding.shape
    with ExitStack() as stack:
        array = DiskArray(path)
        if path.suffix.lower() == ".npz":
            file = NpzFile(path)
            keys = file.keys if len(file.keys) == 1 else [k for k in _IMAGE_KEYS if k in file.keys]
            if not keys:
                raise InputError(f"{path} holds {', '.join(file.keys)}: name the images `x`")
            array = stack.enter_context(file.on_disk(keys[0], None))
        single = [shape, (height, width, channels), *[(height, width)] * (channels == 1)]
        is_single = array.shape in single
        if not is_single and (array.shape[1:] not in single or not len(array)):
            raise InputError(
                f"{path} has the shape {array.shape}, and the guard takes images of {shape}"
            )
        n_images, size = (
            1 if is_single else len(array),
            max(1, _BATCH_BYTES // (8 * height * width * channels)),
        )
        for start in range(0, n_images, size):
            rows = (
                np.arange(len(array))
                if is_single
                else np.arange(start, min(start + size, n_images))
            )
            block = array[rows][None] if is_single else array[rows]
            block = to_nchw(block, "nchw" if block.shape[1:] == shape else "nhwc", str(path))
            for index, image in enumerate(array_to_unit_range(block, decoding.white), start):
                yield _row(path, index), image
