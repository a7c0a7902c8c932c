"""Sets of inputs, with what is known about each input."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Self

from relgraph.attacks.drawn.families import FAMILIES
from relgraph.data.split import Part
from relgraph.graphs.layout import Layout
from relgraph.storage.tables import Table

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

CLEAN = "clean"
"""The name of the set of clean images."""
CHANGED = "drawn/harmless"
DRAWN_FAMILIES = {f"drawn/{family}": family for family in FAMILIES}
"""The sets of drawn threats. No name in a config has a slash."""
_BULKY = {"target", "relevance", "out_degree", "image", "node_activations"}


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

    def statistics(self) -> dict[str, np.ndarray]:
        """Every column but images and edge lists, which take many times the memory."""
        return {name: self.table.read(name) for name in self.table.columns if name not in _BULKY}

    def part(self, part: Part) -> Self:
        return replace(self, table=self.table.where("part", part))


@dataclass(frozen=True)
class InputSet:
    name: str
    role: Role
    evidence: Evidence
    """With each input's `label`, `source_id` and `part`."""


def drawn_sets(evidence: Evidence) -> list[InputSet]:
    """The harmless changes among drawn inputs, and then each family of threats."""
    roles = {CHANGED: Role.HARMLESS} | dict.fromkeys(DRAWN_FAMILIES, Role.ATTACKED)
    return [
        InputSet(name, role, replace(evidence, table=evidence.table.where("family", number)))
        for number, (name, role) in enumerate(roles.items())
    ]
