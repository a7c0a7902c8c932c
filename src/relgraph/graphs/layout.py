"""How a graph's nodes are numbered."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """Of the node layers, from the classes towards the input: the module that makes each."""
    sizes: list[int]
    n_raw_layers: int
    """The last layers are raw inputs, which carry no statistics."""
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
    def n_measured(self) -> int:
        """The number of nodes that carry statistics."""
        return sum(self.sizes[: self.n_measured_layers])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)
