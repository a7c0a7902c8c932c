"""The dataset store: every image in one shape, with its label, part and source id."""

from collections.abc import Collection
from pathlib import Path
from typing import cast

import numpy as np

from relgraph.data.decoding.levels import to_unit_range
from relgraph.data.split import Part
from relgraph.storage.header import Format
from relgraph.storage.reader import Shard
from relgraph.storage.tables import Column, Derived, Table

DATASET = Format("dataset", 1)


class Dataset(Derived):
    """The column `image` is read as float32 in [0, 1]; `pixels` gives it as stored."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(shard := Shard(path, DATASET))
        self.header = shard.header
        self.classes: list[str] = self.header["classes"]
        self.shape: tuple[int, int, int] = tuple(self.header["shape"])
        self._parts = shard.read("part")

    @property
    def columns(self) -> Collection[str]:
        return [*self._table.columns, "image"]

    def take(self, column: str, rows: np.ndarray) -> Column:
        if column == "image":
            return to_unit_range(self._table.read("pixels", rows), self.header["white"])
        return self._table.take(column, rows)

    @property
    def given_white(self) -> float | None:
        """The white level of the source's own values, unless their type alone tells it."""
        if self.header["recipe"] is not None:
            return cast(float | None, self.header["recipe"]["white"])
        white, given = self.header["white"], self.header["parameters"]["dataset"].get("white")
        is_float = self.read("pixels", np.arange(1)).dtype.kind == "f"
        is_usual = white == (1 if is_float else 255) or (white == 1 and given is None)
        return None if is_usual else white

    @property
    def train(self) -> Table:
        return self.select(self._parts == Part.TRAIN)

    @property
    def reference(self) -> Table:
        """The images that reference activations and class means come from."""
        return self.select(self._parts <= Part.REFERENCE)

    @property
    def held_out(self) -> Table:
        return self.select(self._parts >= Part.FIT)


def file_names(table: Table) -> list[str]:
    """The relative path of each image, for a dataset that came from a folder."""
    names = table.lists("name")
    return [names.row(row).tobytes().decode(errors="replace") for row in range(len(names))]
