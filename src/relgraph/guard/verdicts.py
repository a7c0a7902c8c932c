"""From a stream of inputs to a table with a row for each, whether or not it could be judged."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from relgraph.errors import RelgraphError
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
    columns = {
        name: np.concatenate([none[:0], *(part[name] for part in parts)])
        for name, none in _failure("").items()
    }
    for name in ("prediction", "suggested") if names else ():
        known = zip(columns[name], columns["error"], strict=True)
        columns[f"{name}_name"] = np.array(["" if e else names[at] for at, e in known], object)  # type: ignore[index]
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
            yield _failure(str(error), logs=True)
        return
    whole = {name: np.concatenate([part[name] for part in found]) for name in _FAILED if found}
    whole["error"], start, end = np.full(sum(map(len, readable)), "", object), 0, 0
    for piece in batch:
        if piece.images is not None:
            end += len(piece.images)
            continue
        if end > start:
            yield {name: column[start:end] for name, column in whole.items()}
        yield _failure(piece.error, logs=True)
        start = end
    if end > start:
        yield {name: column[start:end] for name, column in whole.items()}


def _failure(error: str, logs: bool = False) -> Columns:
    row = _FAILED | {"error": error[:_LONGEST_ERROR]}
    if logs:
        _log.warning("an input failed: %r", row["error"])
    return {k: np.array([v], object if isinstance(v, str) else None) for k, v in row.items()}
