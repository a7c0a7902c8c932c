"""From a stream of inputs to a table with a row for each, whether or not it could be judged."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from relgraph.errors import RelgraphError, printable
from relgraph.guard.inputs.stream import Piece, grouped
from relgraph.guard.records import UNKNOWN

Columns = dict[str, np.ndarray]
# By no column does a failed input pass for a clean one.
_FAILED = {
    "prediction": UNKNOWN,
    "score": math.inf,
    "p_value": 0.0,
    "flagged": True,
    "suggested": UNKNOWN,
    "reason": "failed",
}
_LONGEST_ERROR = 2000
_log = logging.getLogger(__name__)


def verdicts_of(
    pieces: Iterable[Piece],
    judge: Callable[[Tensor], Columns],
    size: int,
    names: Sequence[str] | None,
) -> pd.DataFrame:
    parts = [part for batch in grouped(pieces, size) for part in _judged(batch, judge, size)]
    columns = _joined(parts)
    if names:
        known = np.array([*names, ""], object)  # whose last is that of UNKNOWN
        columns |= {f"{name}_name": known[columns[name]] for name in ("prediction", "suggested")}
    _log.debug(
        "scanned %d images, and flagged %d", len(columns["flagged"]), columns["flagged"].sum()
    )
    return pd.DataFrame(columns)


def _judged(batch: list[Piece], judge: Callable[[Tensor], Columns], size: int) -> Iterator[Columns]:
    """Halves a batch that the model fails on, until the inputs at fault stand alone."""
    readable = [piece.images for piece in batch if piece.images is not None]
    try:
        found = [judge(part) for part in torch.cat(readable).split(size)] if readable else []
    except RelgraphError as error:
        first, middle = batch[0], len(batch) // 2
        if not any(piece.fails_alone for piece in batch):
            raise
        if middle:
            yield from _judged(batch[:middle], judge, size)
            yield from _judged(batch[middle:], judge, size)
        elif len(readable[0]) > 1:
            yield from _judged(
                [replace(first, images=half) for half in readable[0].chunk(2)], judge, size
            )
        else:
            yield _failures([str(error)])
        return
    # Each failure goes before the image that follows it.
    ends = np.cumsum([0 if piece.images is None else len(piece) for piece in batch])
    failed = [(end, piece.error) for end, piece in zip(ends, batch, strict=True) if piece.error]
    places, failures = np.array([end for end, _ in failed], int), _failures([e for _, e in failed])
    judged = _joined([part | {"error": np.full(len(part["score"]), "", object)} for part in found])
    yield {name: np.insert(column, places, failures[name]) for name, column in judged.items()}


def _failures(errors: Sequence[str]) -> Columns:
    messages = [printable(error[:_LONGEST_ERROR]) for error in errors]
    for message in messages:
        _log.warning("an input failed: %r", message)
    columns = {name: np.full(len(errors), value) for name, value in _FAILED.items()}
    return columns | {
        "reason": columns["reason"].astype(object),
        "error": np.array(messages, object),
    }


def _joined(parts: list[Columns]) -> Columns:
    return {n: np.concatenate([none, *(p[n] for p in parts)]) for n, none in _failures([]).items()}
