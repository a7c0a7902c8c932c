"""How a graph's nodes are numbered."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Layout:
    """How a graph's nodes are numbered. `Graphs.layout` has one."""

    names: list[str]
    """The module that makes each layer of nodes, from the classes towards the input."""
    sizes: list[int]
    """The number of nodes in each of those layers."""
    n_raw_layers: int
    """How many of the last layers are raw inputs, which carry no statistics."""
    outer_targets: list[int]
    """The nodes that feed the classes: the columns of the outer edge matrix."""

    @property
    def starts(self) -> np.ndarray:
        """Layer j's nodes are starts[j] to starts[j + 1] - 1."""
        return np.cumsum([0, *self.sizes])

    @property
    def n_nodes(self) -> int:
        return sum(self.sizes)

    @property
    def n_measured_layers(self) -> int:
        return len(self.sizes) - self.n_raw_layers

    @property
    def measured_sizes(self) -> list[int]:
        return self.sizes[: self.n_measured_layers]

    @property
    def n_measured(self) -> int:
        """The number of nodes that carry statistics."""
        return sum(self.measured_sizes)

    def by_layer(self, values: np.ndarray) -> list[np.ndarray]:
        """Split a value for each measured node."""
        return np.split(values, self.starts[1 : self.n_measured_layers])

    def layer_of(self, nodes: ArrayLike) -> np.ndarray:
        return np.asarray(np.searchsorted(self.starts, nodes, side="right") - 1)
