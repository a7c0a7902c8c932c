"""A column holds one value per row: an array, or a `Ragged` where rows differ in length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


@dataclass(frozen=True)
class Ragged:
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: ArrayLike) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64))

    @classmethod
    def from_rows(cls, rows: Sequence[np.ndarray], dtype: DTypeLike) -> Self:
        values = np.concatenate(rows) if len(rows) else np.empty(0, dtype)
        return cls.from_lengths(values, [len(row) for row in rows])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def row(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: np.ndarray) -> "Ragged":
        if is_range(rows):
            offsets = self.offsets[rows[0] : rows[-1] + 2]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        return Ragged.from_rows([self.row(index) for index in rows], self.values.dtype)


Column = np.ndarray | Ragged
C = TypeVar("C", np.ndarray, Ragged)


def is_range(rows: np.ndarray) -> bool:
    """Whether the rows are consecutive, so that a slice reads them."""
    return len(rows) > 0 and bool((np.diff(rows) == 1).all())


def concatenate(columns: Sequence[C]) -> C:
    if len(columns) == 1:
        return columns[0]
    if isinstance(columns[0], Ragged):
        values = np.concatenate([column.values for column in columns])
        return Ragged.from_lengths(values, np.concatenate([column.lengths for column in columns]))
    return np.concatenate(columns)
