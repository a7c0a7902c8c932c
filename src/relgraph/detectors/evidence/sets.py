"""Sets of inputs, with what is known about each input."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Self

from relgraph.data.split import Part
from relgraph.graphs.layout import Layout
from relgraph.storage.tables import Table

if TYPE_CHECKING:
    from torch import nn

CLEAN = "clean"
"""The name of the set of clean images."""


class Role(StrEnum):
    CLEAN = "clean"
    HARMLESS = "harmless"
    ATTACKED = "attacked"


@dataclass(frozen=True)
class Evidence:
    """A row for each input, in the columns of docs/formats.md, from a store or from memory."""

    table: Table
    layout: Layout | None = None
    """None where no graphs were made."""
    model: nn.Module | None = None
    witness: nn.Module | None = None
    """A second model, with the same classes."""

    def part(self, part: Part) -> Self:
        return replace(self, table=self.table.where("part", part))


@dataclass(frozen=True)
class InputSet:
    name: str
    role: Role
    evidence: Evidence
    """With each input's `label`, `source_id` and `part`."""
