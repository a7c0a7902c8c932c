"""The adversarial set: the successful copies, with the counts of what was tried."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from relgraph.attacks.threat import Norm
from relgraph.storage.header import Format
from relgraph.storage.reader import Store
from relgraph.storage.tables import Rows, Table, image_shape

ADVERSARIAL_SET = Format("adversarial-set", 1)
ADAPTIVE_SET = Format("adaptive-set", 1)
"""A row per image, with the adaptive attack's outcome beside the unaware attack's."""
STORED_NORMS = Norm.L2, Norm.LINF


def open_adversarial_set(shards: Sequence[Path]) -> Store:
    return Store(shards, ADVERSARIAL_SET)


class LazyImages:
    """Float32 NCHW in [0, 1]. Indexing reads only those images, and `np.asarray` reads them all."""

    def __init__(self, table: Table) -> None:
        self._table, self.shape = table, (len(table), *image_shape(table))

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Rows | tuple[Rows, ...]) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = np.arange(len(self))[first]
        images = self._table.read("image", rows.ravel()).reshape(*rows.shape, *self.shape[1:])
        return np.array(images[*[slice(None)] * rows.ndim, *rest])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


class AdversarialSet:
    """An attack's successful copies. Each attribute has a row for each, read on first use."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __len__(self) -> int:
        return len(self._store)

    @cached_property
    def images(self) -> LazyImages:
        """The copies, as float32 NCHW in [0, 1]. Index it, or give it to `np.asarray`."""
        return LazyImages(self._store)

    @cached_property
    def source_id(self) -> np.ndarray:
        """The image that each is a copy of."""
        return self._store.read("source_id")

    @cached_property
    def label(self) -> np.ndarray:
        """The true class, as an index of the model's outputs."""
        return self._store.read("label")

    @cached_property
    def prediction(self) -> np.ndarray:
        """The class that the model gives instead."""
        return self._store.read("prediction")

    @cached_property
    def part(self) -> np.ndarray:
        """2 for the fit part, 3 for calibration and 4 for the test part."""
        return self._store.read("part")


def open_attack(path: str | Path) -> AdversarialSet:
    """Open an adversarial set, such as `results/NAME/attacks/pgd`."""
    return AdversarialSet(Store.open(path, ADVERSARIAL_SET))
