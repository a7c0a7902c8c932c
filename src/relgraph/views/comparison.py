"""The statistics that compare an input with its views, in differentiable torch."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


class Comparison:
    """Each of `names.STATISTICS`, worked out when it is first used.

    The original and each view have `activations`, which end in the logits, and where graphs are
    compared, a `layout`, a `degree` and an `overlap` with another. A `_change` is the original
    minus the views' mean. The other statistics have an entry for each view.
    """

    def __init__(self, original: Any, views: Sequence[Any]) -> None:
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
    def _activations(self) -> list[tuple[Tensor, Tensor]]:
        return self._by_layer(lambda look: look.activations)

    @cached_property
    def _degrees(self) -> list[tuple[Tensor, Tensor]]:
        layout = self._original.layout
        sizes = layout.sizes[: layout.n_measured_layers]
        return self._by_layer(lambda look: look.degree.split(sizes, 1))

    def _by_layer(self, layers: Callable[[Any], Sequence[Tensor]]) -> list[tuple[Tensor, Tensor]]:
        """For each layer, the original's (inputs × nodes) and the (views × inputs × nodes)."""
        by_layer = zip(*map(layers, (self._original, *self._views)), strict=True)
        return [(own.float(), torch.stack(seen).float()) for own, *seen in by_layer]


def _changes(layers: list[tuple[Tensor, Tensor]]) -> Tensor:
    return torch.cat([own - seen.mean(0) for own, seen in layers], 1)


def _distances(layers: list[tuple[Tensor, Tensor]]) -> Tensor:
    """‖a − b‖² / (‖a‖² + ‖b‖²), as (inputs × views × layers)."""

    def squares(values: Tensor) -> Tensor:
        return torch.linalg.vector_norm(values, dim=-1).square()

    ratios = [squares(own - seen) / (squares(own) + squares(seen) + 1e-6) for own, seen in layers]
    return torch.stack(ratios, 2).transpose(0, 1)
