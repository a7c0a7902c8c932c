"""Tables that are read a column at a time, and lazy ways to combine them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relgraph.storage.columns import concatenate, is_range


class Table(ABC):
    @property
    @abstractmethod
    def columns(self) -> Collection[str]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, column: str, rows: np.ndarray) -> Any:
        """Read some rows of a column, as an array or a `Ragged`."""

    def read(self, column: str) -> Any:
        return self.take(column, np.arange(len(self)))

    def select(self, rows: Any) -> "Table":
        """View the rows that a slice, a mask or a list of indices picks."""
        return _Selection(self, np.atleast_1d(np.arange(len(self))[rows]))

    def batches(self, size: int) -> Iterator["Table"]:
        for start in range(0, len(self), size):
            yield _Selection(self, np.arange(start, min(start + size, len(self))))


class MemoryTable(Table):
    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = dict(columns)

    @property
    def columns(self) -> Collection[str]:
        return self._columns.keys()

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def take(self, column: str, rows: np.ndarray) -> Any:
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

    def take(self, column: str, rows: np.ndarray) -> Any:
        if not len(rows):
            return self._tables[0].take(column, rows)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        joined = concatenate(
            [
                self._tables[owner].take(column, rows[owners == owner] - self._starts[owner])
                for owner in np.unique(owners)
            ]
        )
        if (np.diff(owners) >= 0).all():
            return joined
        return joined[np.argsort(np.argsort(owners, kind="stable"))]


class Beside(Table):
    """The columns of several tables with the same rows. The first that has a column gives it."""

    def __init__(self, *tables: Table) -> None:
        self._owners = {column: table for table in reversed(tables) for column in table.columns}
        self._length = len(tables[0])

    @property
    def columns(self) -> Collection[str]:
        return self._owners.keys()

    def __len__(self) -> int:
        return self._length

    def take(self, column: str, rows: np.ndarray) -> Any:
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

    def take(self, column: str, rows: np.ndarray) -> Any:
        return self._table.take(column, rows)


class _Selection(Derived):
    def __init__(self, table: Table, rows: np.ndarray) -> None:
        super().__init__(table)
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, column: str, rows: np.ndarray) -> Any:
        return self._table.take(column, self._rows[rows])
