"""The statistics that compare an input with its views, in differentiable torch."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor


class Comparable(Protocol):
    """A batch of inputs or of views. Only statistics of graphs use its last two members."""

    @property
    def activations(self) -> Sequence[Tensor]:
        """For each layer, ending in the logits."""

    @property
    def degrees(self) -> Sequence[Tensor]:
        """For each layer of nodes."""

    def overlap(self, other: Self) -> Tensor: ...


B = TypeVar("B", bound=Comparable)
Layers = list[tuple[Tensor, Tensor]]
"""For each layer, the original's (inputs × nodes), and the views' (views × inputs × nodes)."""


class Comparison(Generic[B]):
    """Each of `settings.STATISTICS`, worked out when it is first used.

    A `_change` is the original minus the views' mean. The others have an entry for each view.
    """

    def __init__(self, original: B, views: Sequence[B]) -> None:
        self._original, self._views = original, views

    @cached_property
    def logits(self) -> Tensor:
        return self._activations[-1][1].transpose(0, 1)

    @cached_property
    def activation_distance(self) -> Tensor:
        return _distances(self._activations)

    @cached_property
    def activation_change(self) -> Tensor:
        return _changes(self._activations)

    @cached_property
    def degree_distance(self) -> Tensor:
        return _distances(self._degrees)

    @cached_property
    def degree_change(self) -> Tensor:
        return _changes(self._degrees)

    @cached_property
    def edge_overlap(self) -> Tensor:
        return torch.stack([self._original.overlap(view) for view in self._views], 1)

    @cached_property
    def _activations(self) -> Layers:
        return _by_layer(batch.activations for batch in (self._original, *self._views))

    @cached_property
    def _degrees(self) -> Layers:
        return _by_layer(batch.degrees for batch in (self._original, *self._views))


def _by_layer(batches: Iterable[Sequence[Tensor]]) -> Layers:
    layers = zip(*batches, strict=True)
    return [(original.float(), torch.stack(views).float()) for original, *views in layers]


def _changes(layers: Layers) -> Tensor:
    return torch.cat([original - views.mean(0) for original, views in layers], 1)


def _distances(layers: Layers) -> Tensor:
    """‖a − b‖² / (‖a‖² + ‖b‖²), as (inputs × views × layers)."""

    def squares(values: Tensor) -> Tensor:
        return torch.square(torch.linalg.vector_norm(values, dim=-1))

    ratios = [squares(a - b) / (squares(a) + squares(b) + 1e-6) for a, b in layers]
    return torch.stack(ratios, 2).transpose(0, 1)
