"""Turning any inputs into the tensors that a fitted guard judges, a few at a time."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from relgraph.data.decoding.files import ImageFile, Limits, is_file
from relgraph.errors import InputError
from relgraph.guard.inputs.containers import as_batch, parts_of
from relgraph.guard.inputs.tensor_form import TensorForm

Errors = Literal["flag", "raise"] | None
MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Piece:
    """Images on the scale [0, 1], or one input that failed."""

    images: Tensor | None
    fails_alone: bool
    error: str = ""

    def __len__(self) -> int:
        return 1 if self.images is None else len(self.images)


def as_folder(given: object) -> Path | None:
    is_path = isinstance(given, str | os.PathLike)
    return Path(given) if is_path and os.path.isdir(given) else None  # type: ignore[arg-type]  # noqa: PTH112


def pieces_of(
    images: object, form: TensorForm, size: int, errors: Errors, limits: Limits
) -> Iterator[Piece]:
    """Where `errors` is None, a file among other inputs fails alone, and the rest raise."""
    position = 0
    for item in (item for part, _ in parts_of(images) for item in _items(part, size)):
        fails_alone = errors == "flag" or (errors is None and is_file(item) and item is not images)
        source = ImageFile(item, position, limits) if is_file(item) else item
        for piece in _read(source, form, fails_alone):
            position += len(piece)
            yield piece


def grouped(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """In batches of at least `size` inputs, but for the last."""
    batch, count = [], 0
    for piece in filter(len, pieces):
        batch.append(piece)
        if (count := count + len(piece)) >= size:
            yield batch
            batch, count = [], 0
    if batch:
        yield batch


def _items(part: Any, size: int) -> Iterable[object]:
    if isinstance(part, list | tuple):
        return itertools.chain.from_iterable(_items(inner, size) for inner in part)
    if len(getattr(part, "shape", ())) != 4:
        return [part]
    return (part[start : start + size] for start in range(0, max(len(part), 1), size))


def _read(source: Any, form: TensorForm, fails_alone: bool) -> Iterator[Piece]:
    try:
        if isinstance(source, ImageFile):
            images = torch.from_numpy(form.recipe.read(source))[None]
        else:
            images = form.to_unit(as_batch(source, form.recipe.shape))
    except InputError as error:
        if not fails_alone:
            raise
        count = len(source) if len(getattr(source, "shape", ())) == 4 else 1
        for row in range(count) if count > 1 else ():
            yield from _read(source[row : row + 1], form, fails_alone)
        if count == 1:
            yield Piece(None, fails_alone, str(error))
    else:
        yield Piece(images, fails_alone)
