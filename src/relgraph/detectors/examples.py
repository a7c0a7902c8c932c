"""What a detector learns from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from relgraph.graphs.collection import layer_activations
from relgraph.storage.tables import Table


@dataclass(frozen=True)
class Reference:
    """Clean images that are used for nothing else: the training split, where there is one."""

    activations: list[np.ndarray]
    labels: np.ndarray

    @classmethod
    def read(cls, table: Table) -> "Reference":
        return cls(layer_activations(table), table.read("label"))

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
    adversarial: np.ndarray
    attacks: np.ndarray
    """A number from 1 for each attack, and 0 for the other inputs."""
    source_ids: np.ndarray
    n_classes: int

    def folds(self, count: int) -> np.ndarray:
        """A fold for each row, which keeps an image together with its copies."""
        return np.unique(self.source_ids, return_inverse=True)[1] % count
