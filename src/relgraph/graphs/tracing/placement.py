"""Which node and which image each element of a tensor belongs to, however it is arranged.

Labels are integers in an array of the tensor's rank, with size 1 along the axes where they do not
vary. The nodes of a feature map are thus (1, channels, 1, 1), and its images (images, 1, 1, 1).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

NO_LABEL = -1
"""Of padding and other constants."""


@dataclass(frozen=True, eq=False)
class Placement:
    nodes: np.ndarray
    images: np.ndarray
    n_images: int

    @cached_property
    def node_axes(self) -> set[int]:
        return varying(self.nodes)

    @property
    def axis(self) -> int:
        """The axis that holds the nodes, or the last of several."""
        return max(self.node_axes, default=1)

    @cached_property
    def is_batch_first(self) -> bool:
        """Whether the first axis alone tells the images apart, and has them in their order."""
        return np.array_equal(self.images, along(0, self.n_images, self.images.ndim))

    @property
    def is_channels_first(self) -> bool:
        return self.is_batch_first and self.node_axes <= {1}

    @property
    def distinct(self) -> np.ndarray:
        """The nodes, each once and ascending."""
        return self._unique[0]

    def for_each_node(self, labels: np.ndarray) -> np.ndarray:
        """Other labels, which may have further axes, where each of `distinct` is first found."""
        spread = np.broadcast_to(labels, self.nodes.shape + labels.shape[self.nodes.ndim :])
        return np.asarray(spread.reshape(self.nodes.size, -1)[self._unique[1]])

    def totals(self, values: Tensor) -> Tensor:
        """Sums as (images, distinct nodes), and then any further axes of `values`."""
        rank, told_apart = self.nodes.ndim, self.node_axes | varying(self.images)
        positions = [at for at in range(rank) if at not in told_apart and values.shape[at] > 1]
        sums = (values.sum(positions, keepdim=True) if positions else values).flatten(0, rank - 1)
        if self._slots is not None:
            empty = sums.new_zeros(self.n_images * len(self.distinct), *sums.shape[1:])
            sums = empty.index_add(0, torch.as_tensor(self._slots, device=sums.device), sums)
        return sums.reshape(self.n_images, -1, *sums.shape[1:])

    def means(self, values: Tensor) -> Tensor:
        per_label = values.numel() / (self.n_images * self.nodes.size)
        return self.totals(values) / values.new_tensor(self._unique[3] * per_label)

    @cached_property
    def _unique(self) -> tuple[np.ndarray, ...]:
        return tuple(np.unique_all(self.nodes))

    @cached_property
    def _slots(self) -> np.ndarray | None:
        """Where each label's sum goes, unless that is where it stands."""
        slots = (self.images * len(self.distinct) + self._unique[2]).ravel()
        is_in_order = np.array_equal(slots, np.arange(self.n_images * len(self.distinct)))
        return None if is_in_order else slots


def along(axis: int, size: int, rank: int) -> np.ndarray:
    """Labels that count along one axis."""
    return np.arange(size).reshape([size if axis in (at, at - rank) else 1 for at in range(rank)])


def varying(labels: np.ndarray) -> set[int]:
    return {axis for axis, size in enumerate(labels.shape) if size > 1}


def with_rank(labels: np.ndarray, rank: int) -> np.ndarray:
    """As broadcasting aligns them."""
    return labels.reshape((1,) * (rank - labels.ndim) + labels.shape)


def numbered(combinations: np.ndarray) -> np.ndarray:
    """As `distinctly_numbered`, but along a single axis every channel gets its own label."""
    if sum(size > 1 for size in combinations.shape[:-1]) > 1:
        return distinctly_numbered(combinations)
    return np.arange(combinations[..., 0].size).reshape(combinations.shape[:-1])


def distinctly_numbered(combinations: np.ndarray) -> np.ndarray:
    """New labels from 0, one for each combination of old ones that the last axis lists."""
    rows = combinations.reshape(-1, combinations.shape[-1])
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True, axis=0)
    return np.asarray(first.argsort().argsort()[inverse].reshape(combinations.shape[:-1]))


def as_tensor(labels: np.ndarray, shape: Sequence[int], device: torch.device) -> Tensor:
    """For an operation to move them. NO_LABEL is 0 there, as padding is."""
    return torch.as_tensor(labels - NO_LABEL, dtype=torch.float32, device=device).expand(*shape)


def from_tensor(moved: Tensor) -> np.ndarray:
    """Undoes `as_tensor`. Padding and class tokens take the labels of the positions beside them."""
    labels = moved[tuple(slice(None if step else 1) for step in moved.stride())]
    for axis in range(labels.ndim):
        if labels.shape[axis] > 1:
            highest = labels.amax(axis, keepdim=True)
            labels = labels if (labels * (highest - labels)).any() else highest
    return (labels.long() + NO_LABEL).cpu().numpy()
