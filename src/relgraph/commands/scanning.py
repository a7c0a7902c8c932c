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

from relgraph.commands.arrays import images_of, is_array_file, open_array
from relgraph.commands.model_choice import load_guard
from relgraph.commands.options import ModelOptions
from relgraph.data.sources.image_files import entries, is_image, is_stray
from relgraph.errors import InputError, printable
from relgraph.evaluation.formats import spreadsheet_text
from relgraph.guard.guard import Guard
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.settings import Json
from relgraph.storage.atomic import atomic_path

_VERDICT = "prediction", "score", "p_value", "flagged"
_FURTHER = "suggested", "reason", "prediction_name", "suggested_name"
COLUMNS = "file", "index", "status", *_VERDICT, "error", *_FURTHER
_MOST_NAMED = 10
_BATCH_BYTES = 32 << 20
_LARGEST_REUSED_BLOCK = 31 << 20

Row = dict[str, object]
Item = tuple[Row, np.ndarray | None]


def scan_command(
    guard: Path,
    model: ModelOptions,
    inputs: list[Path],
    output: Path | None,
    as_json: bool | None,
    report: Path | None,
    rate: Json,
) -> Counter[object]:
    """Write the rows, and give the number with each status."""
    suffix = output.suffix.lower() if output else ""
    if output and suffix not in (".csv", ".jsonl", ".json", ".txt") and output.is_file():
        raise InputError(f"{output} exists and is no table of verdicts: choose another --output")
    if report and (report.suffix.lower() not in (".html", ".htm") or report == output):
        raise InputError("--report must be a .html file of its own")
    loaded, counts, passed_over = load_guard(guard, model, rate), Counter[object](), list[str]()
    if report:
        from relgraph.guard.explanation.gallery import Gallery  # slow to import

        gallery = Gallery(loaded)
    with _opened(output) as stream, redirect_stdout(sys.stderr):
        write = row_writer(stream, suffix in (".jsonl", ".json") if as_json is None else as_json)
        for row, image in scan_paths(loaded, inputs, passed_over):
            write(row)
            counts[row["status"]] += 1
            if report:
                is_shown = row["status"] == "flagged"
                gallery.add(
                    row, loaded.form.to_unit(torch.tensor(image)).numpy() if is_shown else None
                )
    if report:
        gallery.save(report)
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


def scan_paths(guard: Guard, paths: Iterable[Path], passed_over: list[str]) -> Iterator[Item]:
    """`passed_over` gets the name of whatever is no image."""
    # glibc reuses blocks up to the largest yet freed, and maps each larger one afresh: mallopt(3).
    bytes(_LARGEST_REUSED_BLOCK)
    form = guard.form
    guard.scan([])  # what is wrong with the guard is no input's fault
    items = (item for path in paths for item in _read(path, form, passed_over))
    size = int(np.clip(_BATCH_BYTES // (4 * np.prod(form.recipe.shape)), 1, 256))
    while batch := list(islice(items, size)):
        _judge(guard, [(row, image) for row, image in batch if image is not None])
        yield from batch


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
    name, message = (None if text is None else printable(text) for text in (path, error))
    known = {"file": name, "index": index, "status": "failed", "error": message}
    return dict.fromkeys(COLUMNS) | known


def _judge(guard: Guard, items: list[tuple[Row, np.ndarray]]) -> None:
    if not items:
        return
    images = torch.from_numpy(np.stack([image for _, image in items]))
    verdicts = guard.scan(images, errors="flag").to_dict("records")
    for (row, _), verdict in zip(items, verdicts, strict=True):
        if error := verdict.pop("error"):
            row["error"] = error
        else:
            row |= verdict | {"status": "flagged" if verdict["flagged"] else "clean"}


def _read(path: Path, form: TensorForm, passed_over: list[str]) -> Iterator[Item]:
    try:
        if path.is_dir():
            files = list[Path]()
            for entry in entries(path):
                is_array = is_array_file(entry) and not is_stray(entry.name)
                if is_array or is_image(entry):
                    files.append(entry)
                else:
                    passed_over.append(printable(entry))
            if not files:
                raise InputError(f"{path} holds no images")
            for file in files:
                yield from _read(file, form, passed_over)
        elif is_array_file(path):
            with ExitStack() as stack:
                array = open_array(path, stack, passed_over)
                for index, image in enumerate(images_of(array, form, str(path))):
                    yield _row(path, index), image
        else:
            yield _row(path), form.from_unit(form.recipe.read(path))
    except (ValueError, OSError, EOFError) as error:
        yield _row(path, error=error), None
