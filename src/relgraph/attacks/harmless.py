"""Changes that no attacker made, on which a detector should stay quiet."""

from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from relgraph.settings import Count, Settings, as_list
from relgraph.storage.tables import Column, Derived, Table

ChangeKind = Literal["noise", "blur", "jpeg", "resample", "light", "occlusion"]
_AMOUNTS = {
    "noise": (0.015, 0.03, 0.05, 0.08, 0.12),
    "blur": (0.4, 0.6, 0.8, 1.1, 1.5),
    "jpeg": (90, 75, 50, 30, 15),
    "resample": (0.9, 0.75, 0.6, 0.5, 0.35),
    "light": (0.1, 0.2, 0.3, 0.4, 0.5),
    "occlusion": (0.01, 0.02, 0.04, 0.07, 0.1),
}
_MILD = 2


class HarmlessChange(Settings):
    kind: ChangeKind
    severity: Annotated[Count, Field(le=5)] | None = None
    """From 1 to 5, or a list of those. By default it is 2."""

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.severity}" if self.severity else self.kind

    @property
    def amount(self) -> float:
        return _AMOUNTS[self.kind][(self.severity or _MILD) - 1]


def at_each_severity(given: object) -> list[object]:
    """A config's list, with a change for each kind that stands alone and for each severity."""
    changes: list[object] = []
    for item in cast(list[object], as_list(given) or []):
        if isinstance(item, dict) and isinstance(item.get("severity"), list) and item["severity"]:
            changes += [item | {"severity": severity} for severity in item["severity"]]
        else:
            changes.append({"kind": item} if isinstance(item, str) else item)
    return changes


class Changed(Derived):
    """The same rows, with each image changed as it is read."""

    def __init__(self, table: Table, change: HarmlessChange, seed: int) -> None:
        super().__init__(table)
        self._change, self._seed = change, seed

    def take(self, column: str, rows: np.ndarray) -> Column:
        if column != "image" or not len(rows):
            return self._table.take(column, rows)
        from relgraph.attacks.corruptions import corrupt  # most detectors' jobs do without torch

        images = self._table.read(column, rows).copy()
        for image, source in zip(images, self._table.read("source_id", rows), strict=True):
            image[:] = corrupt(image, self._change.kind, self._change.amount, (self._seed, source))
        return images
