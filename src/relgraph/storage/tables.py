"""Tables that are read a column at a time, and lazy ways to combine them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Rows = int | slice | Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Ragged:
    """A column whose rows differ in length. Row i is `values[offsets[i]:offsets[i + 1]]`."""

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
C = TypeVar("C", bound=Column)


def is_range(rows: np.ndarray) -> bool:
    """Whether the rows are consecutive, so that a slice reads them."""
    return len(rows) > 0 and bool((np.diff(rows) == 1).all())


def concatenate(columns: Sequence[C]) -> C:
    if len(columns) == 1:
        return columns[0]
    if lists := [column for column in columns if isinstance(column, Ragged)]:
        values = np.concatenate([column.values for column in lists])
        return cast(C, Ragged.from_lengths(values, np.concatenate([c.lengths for c in lists])))
    return cast(C, np.concatenate(cast(Sequence[np.ndarray], columns)))


class Table(ABC):
    @property
    @abstractmethod
    def columns(self) -> Collection[str]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, column: str, rows: np.ndarray) -> Column: ...

    def read(self, column: str, rows: np.ndarray | None = None) -> np.ndarray:
        """Some or all rows of a dense column."""
        return cast(np.ndarray, self.take(column, np.arange(len(self)) if rows is None else rows))

    def lists(self, column: str, rows: np.ndarray | None = None) -> Ragged:
        """The same, of a ragged one."""
        return cast(Ragged, self.read(column, rows))

    def where(self, column: str, *values: int) -> "Table":
        return self.select(np.isin(self.read(column), values))

    def select(self, rows: Rows) -> "Table":
        """View the rows that a slice, a mask or a list of indices picks."""
        return _Selection(self, np.atleast_1d(np.arange(len(self))[rows]))

    def batches(self, size: int, empty_first: bool = False) -> Iterator["Table"]:
        """A first batch without rows gives a result its columns, even if no other follows."""
        if empty_first:
            yield _Selection(self, np.arange(0))
        for start in range(0, len(self), size):
            yield _Selection(self, np.arange(start, min(start + size, len(self))))


class MemoryTable(Table):
    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = dict(columns)

    @property
    def columns(self) -> Collection[str]:
        return self._columns.keys()

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def take(self, column: str, rows: np.ndarray) -> Column:
        whole = self._columns[column]
        if isinstance(whole, np.ndarray) and is_range(rows):
            return whole[rows[0] : rows[-1] + 1]
        return whole[rows]


class Chain(Table):
    """The rows of several tables, one table after another."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        self._starts = np.cumsum([0, *map(len, tables)])

    @property
    def columns(self) -> Collection[str]:
        return self._tables[0].columns

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, column: str, rows: np.ndarray) -> Column:
        if not len(rows):
            return self._tables[0].take(column, rows)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        local = rows - self._starts[owners]
        parts = [self._tables[at].read(column, local[owners == at]) for at in np.unique(owners)]
        joined: Column = concatenate(parts)
        if (np.diff(owners) >= 0).all():
            return joined
        return joined[np.argsort(np.argsort(owners, kind="stable"))]


class SideBySide(Table):
    """The columns of several tables with the same rows. The first that has a column gives it."""

    def __init__(self, *tables: Table) -> None:
        self._owners = {column: table for table in reversed(tables) for column in table.columns}
        self._length = len(tables[0])

    @property
    def columns(self) -> Collection[str]:
        return self._owners.keys()

    def __len__(self) -> int:
        return self._length

    def take(self, column: str, rows: np.ndarray) -> Column:
        return self._owners[column].take(column, rows)


class Derived(Table):
    """Another table as it is, but for what a subclass overrides."""

    def __init__(self, table: Table) -> None:
        self._table = table

    @property
    def columns(self) -> Collection[str]:
        return self._table.columns

    def __len__(self) -> int:
        return len(self._table)

    def take(self, column: str, rows: np.ndarray) -> Column:
        return self._table.take(column, rows)


class OnDemand(Derived):
    """A table with further columns, which are worked out only if they are read."""

    def __init__(self, table: Table, later: Mapping[str, Callable[[], np.ndarray]]) -> None:
        super().__init__(table)
        self._later = {name: cache(compute) for name, compute in later.items()}

    @property
    def columns(self) -> Collection[str]:
        return [*self._table.columns, *self._later]

    def take(self, column: str, rows: np.ndarray) -> Column:
        later = self._later.get(column)
        return self._table.take(column, rows) if later is None else later()[rows]


class _Selection(Derived):
    def __init__(self, table: Table, rows: np.ndarray) -> None:
        super().__init__(table)
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, column: str, rows: np.ndarray) -> Column:
        return self._table.take(column, self._rows[rows])


def image_shape(table: Table) -> tuple[int, ...]:
    """Also of a table without rows."""
    return table.read("image", np.arange(0)).shape[1:]
