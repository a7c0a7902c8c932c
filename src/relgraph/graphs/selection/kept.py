"""Room for the kept edges of many images, which a selector fills."""

from typing import NamedTuple, Self

import numpy as np

from relgraph.storage.tables import Column, Ragged

Adjacency = tuple[np.ndarray, Ragged]
"""Some graphs' out-degrees, and their targets."""


class KeptEdges(NamedTuple):
    """Row i of `targets` and `values` starts with `counts[i]` edges, by source and target."""

    out_degree: np.ndarray
    degree: np.ndarray
    targets: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def empty(cls, n_images: int, n_nodes: int, capacity: int) -> Self:
        return cls(
            np.zeros((n_images, n_nodes), np.int32),
            np.zeros((n_images, n_nodes), np.int32),
            np.empty((n_images, capacity), np.int32),
            np.empty((n_images, capacity), np.float32),
            np.zeros(n_images, np.int64),
        )

    def rows(self, images: slice) -> "KeptEdges":
        return KeptEdges(*(array[images] for array in self))

    def columns(self, n_measured: int) -> dict[str, Column]:
        """Close the gaps that short lists leave, in place."""
        capacity = self.targets.shape[1]
        offsets = np.concatenate([[0], np.cumsum(self.counts)])
        flat = self.targets.reshape(-1), self.values.reshape(-1)
        for image in np.flatnonzero(offsets[:-1] != capacity * np.arange(len(self.counts))):
            for array in flat:
                edges = array[image * capacity : image * capacity + self.counts[image]]
                array[offsets[image] : offsets[image + 1]] = edges
        return {
            "out_degree": self.out_degree[:, :n_measured],
            "degree": self.degree[:, :n_measured],
            "target": Ragged(flat[0][: offsets[-1]], offsets),
            "relevance": Ragged(flat[1][: offsets[-1]], offsets),
        }
