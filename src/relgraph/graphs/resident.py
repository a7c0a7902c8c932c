"""Columns that stay on a device, so that the next step there need not send them back."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from relgraph.storage.tables import Column, MemoryTable, Ragged, Rows, Table, is_range

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class Resident(Table):
    """Its columns are tensors, or `Ragged` lists in one. A column is copied out on first use."""

    def __init__(self, held: Mapping[str, Tensor | Ragged]) -> None:
        self.held = dict(held)
        self._copies: dict[str, MemoryTable] = {}

    @property
    def columns(self) -> Collection[str]:
        return self.held.keys()

    def __len__(self) -> int:
        return len(next(iter(self.held.values())))

    def take(self, column: str, rows: np.ndarray) -> Column:
        if column not in self._copies:
            self._copies[column] = MemoryTable({column: on_host(self.held[column])})
        return self._copies[column].take(column, rows)

    def select(self, rows: Rows) -> Table:
        if not is_range(chosen := np.atleast_1d(np.arange(len(self))[rows])):
            return super().select(rows)
        span = slice(chosen[0], chosen[-1] + 1)
        return Resident(
            {k: v[chosen] if isinstance(v, Ragged) else v[span] for k, v in self.held.items()}
        )


def on_host(column: Tensor | Ragged) -> Column:
    if isinstance(column, Ragged):
        return Ragged(cast("Tensor", column.values).cpu().numpy(), column.offsets)
    return column.cpu().numpy()


def on_device(table: Table, column: str, device: torch.device) -> Any:
    """A whole column as a tensor, or as `Ragged` lists in one."""

    def moved(values: Any) -> Any:
        is_array = isinstance(values, np.ndarray)
        return (sys.modules["torch"].tensor(values) if is_array else values).to(device)

    whole = table.held[column] if isinstance(table, Resident) else table.read(column)
    return Ragged(moved(whole.values), whole.offsets) if isinstance(whole, Ragged) else moved(whole)
