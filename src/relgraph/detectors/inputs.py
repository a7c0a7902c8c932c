"""What a detector sees: inputs to measure, and then their measurements."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from relgraph.errors import InputError, unknown
from relgraph.graphs.collection import Graphs, layer_columns
from relgraph.graphs.layout import Layout
from relgraph.storage.tables import Derived, Table
from relgraph.views.names import OF_GRAPHS, STATISTICS


class Inputs:
    """A batch. Each attribute is read when it is used, and has one row per input."""

    def __init__(
        self, table: Table, needs: Collection[str], layout: Layout | None = None, model: Any = None
    ) -> None:
        self._table, self._needs, self._layout, self._model = table, needs, layout, model

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def logits(self) -> np.ndarray:
        return self._table.read("logits")

    @cached_property
    def activations(self) -> list[np.ndarray]:
        """What enters up to 11 weighted layers, averaged over positions, and then the logits."""
        return [self._table.read(name) for name in layer_columns(self._table)]

    @cached_property
    def node_activations(self) -> np.ndarray:
        """The activations of the graph's nodes."""
        return self._table.read("node_activations")

    @cached_property
    def graphs(self) -> Graphs:
        self._require("graphs")
        assert self._layout is not None
        return Graphs(_Unlabelled(self._table), self._layout)

    @cached_property
    def images(self) -> np.ndarray:
        """Float32 NCHW in [0, 1]."""
        self._require("images")
        return self._table.read("image")

    @property
    def model(self) -> Any:
        """The classifier, in evaluation mode; on the GPU if the detector needs "gpu"."""
        self._require("model")
        return self._model

    def view_statistic(self, name: str) -> np.ndarray:
        """A comparison of each input with its views, as (inputs, views, ...)."""
        self._require("views")
        if name not in STATISTICS:
            raise InputError(unknown("view statistic", name, STATISTICS))
        if name in OF_GRAPHS:
            self._require("graphs")
        return self._table.read(f"view_{name}")

    def _require(self, need: str) -> None:
        if need not in self._needs:
            raise InputError(f"the detector uses {need}: add {need!r} to its `needs`")


class _Unlabelled(Derived):
    """Hides what no deployed detector knows."""

    @property
    def columns(self) -> Collection[str]:
        return set(self._table.columns) - {"label", "source_id", "part"}


@dataclass(frozen=True)
class Reference:
    """Clean images that are used for nothing else: the training split, where there is one."""

    activations: list[np.ndarray]
    labels: np.ndarray

    @classmethod
    def read(cls, table: Table) -> "Reference":
        return cls(Inputs(table, ()).activations, table.read("label"))

    def class_means(self, layer: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean activation of each class that is present, and each image's row among those."""
        _, row, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        by_class = self.activations[layer][np.argsort(row, kind="stable")]
        sums = np.add.reduceat(by_class, np.cumsum(counts) - counts, dtype=np.float64)
        return sums / counts[:, None], row


@dataclass(frozen=True)
class Measured:
    features: Any
    """What `measure` returned: an array, a scipy sparse array, or a dict of arrays."""
    predictions: np.ndarray


@dataclass(frozen=True)
class Examples(Measured):
    """Measured inputs of the fit part: its clean images, then successfully attacked copies."""

    labels: np.ndarray
    attacks: np.ndarray
    """0 for a clean image, and a number from 1 for each attack."""
    source_ids: np.ndarray
    n_classes: int

    @property
    def adversarial(self) -> np.ndarray:
        return self.attacks > 0

    def folds(self, count: int) -> np.ndarray:
        """A fold for each row, which keeps an image together with its copies."""
        return np.unique(self.source_ids, return_inverse=True)[1] % count
