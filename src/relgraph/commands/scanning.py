"""Scanning files as a stream, with a row for every input, readable or not."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import torch

from relgraph.commands.model_choice import ModelOptions, load_guard
from relgraph.data.decoding.levels import to_unit_range
from relgraph.data.pixels import blocks, to_nchw
from relgraph.data.sources.image_files import entries, is_image, is_stray
from relgraph.data.sources.npz import DiskArray, NpzFile
from relgraph.errors import InputError, RelgraphError
from relgraph.evaluation.formats import spreadsheet_text
from relgraph.guard.guard import Guard
from relgraph.guard.tensor_form import TensorForm
from relgraph.storage.atomic import atomic_path

COLUMNS = ("file", "index", "status", "prediction", "score", "p_value", "flagged", "error")
_ARRAY_SUFFIXES = {".npy", ".npz"}
_IMAGE_KEYS = ("x", "images", "x_test")
_MOST_NAMED = 10
_BATCH_BYTES = 32 << 20
_LARGEST_REUSED_BLOCK = 31 << 20

Row = dict[str, object]
Item = tuple[Row, np.ndarray | None]


def scan_command(
    guard: Path, model: ModelOptions, inputs: list[Path], output: Path | None, as_json: bool | None
) -> Counter[object]:
    """Write the rows, and give the number with each status."""
    suffix = output.suffix.lower() if output else ""
    if output and suffix not in (".csv", ".jsonl", ".json", ".txt") and output.is_file():
        raise InputError(f"{output} exists and is no table of verdicts: choose another --output")
    loaded, counts, passed_over = load_guard(guard, model), Counter[object](), list[str]()
    with _opened(output) as stream, redirect_stdout(sys.stderr):
        write = row_writer(stream, suffix in (".jsonl", ".json") if as_json is None else as_json)
        for row in scan_paths(loaded, inputs, passed_over):
            write(row)
            counts[row["status"]] += 1
    print(", ".join(f"{counts[s]} {s}" for s in ("clean", "flagged", "failed")), file=sys.stderr)
    if passed_over:
        named = ", ".join(passed_over[:_MOST_NAMED]) + ", ..." * (len(passed_over) > _MOST_NAMED)
        print(f"{len(passed_over)} passed over, as no images: {named}", file=sys.stderr)
    return counts


@contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
    else:
        with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            yield file


def scan_paths(guard: Guard, paths: Iterable[Path], passed_over: list[str]) -> Iterator[Row]:
    """`passed_over` gets the name of whatever is no image."""
    # glibc reuses blocks up to the largest yet freed, and maps each larger one afresh: mallopt(3).
    bytes(_LARGEST_REUSED_BLOCK)
    form = guard.form
    guard.scan([])  # what is wrong with the guard is no input's fault
    items = (item for path in paths for item in _read(path, form, passed_over))
    size = int(np.clip(_BATCH_BYTES // (4 * np.prod(form.recipe.shape)), 1, 256))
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
    known = {"file": name, "index": index, "status": "failed", "error": message}
    return dict.fromkeys(COLUMNS) | known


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


def _read(path: Path, form: TensorForm, passed_over: list[str]) -> Iterator[Item]:
    try:
        if path.is_dir():
            files = list[Path]()
            for entry in entries(path):
                is_array = entry.suffix.lower() in _ARRAY_SUFFIXES and not is_stray(entry.name)
                if is_array or is_image(entry):
                    files.append(entry)
                else:
                    passed_over.append(_printable(entry))
            if not files:
                raise InputError(f"{path} holds no images")
            for file in files:
                yield from _read(file, form, passed_over)
        elif path.suffix.lower() in _ARRAY_SUFFIXES:
            with ExitStack() as stack:
                array = _open_array(path, stack, passed_over)
                for index, image in enumerate(_images_of(array, form, str(path))):
                    yield _row(path, index), image
        else:
            yield _row(path), form.from_unit(form.recipe.read(path))
    except (ValueError, OSError, EOFError) as error:
        yield _row(path, error=error), None


def _open_array(path: Path, stack: ExitStack, passed_over: list[str]) -> DiskArray:
    if path.suffix.lower() == ".npy":
        return DiskArray(path)
    file = NpzFile(path)
    keys = file.keys if len(file.keys) == 1 else [key for key in _IMAGE_KEYS if key in file.keys]
    if not keys:
        raise InputError(f"{path} holds {', '.join(file.keys)}: name the images `x`")
    passed_over += [f"`{key}` in {_printable(path)}" for key in file.keys if key != keys[0]]
    return stack.enter_context(file.on_disk(keys[0], None))


def _images_of(array: DiskArray, form: TensorForm, where: str) -> Iterator[np.ndarray]:
    channels, height, width = shape = form.recipe.shape
    single = [shape, (height, width, channels), *[(height, width)] * (channels == 1)]
    is_single = array.shape in single
    if not is_single and (array.shape[1:] not in single or not len(array)):
        raise InputError(
            f"{where} has the shape {array.shape}, and the guard takes images of {shape}"
        )
    rows = np.arange(len(array))
    is_made = form.is_normalised and array[rows[:1]].dtype.kind == "f"
    scale = 1 if is_made else array.scale(form.recipe.white, where)
    for chosen in [rows] if is_single else blocks(rows, channels * height * width):
        block = array[chosen][None] if is_single else array[chosen]
        block = to_nchw(block, "nchw" if block.shape[1:] == shape else "nhwc", where)
        images = to_unit_range(block, scale)
        yield from images if is_made else form.from_unit(images)
