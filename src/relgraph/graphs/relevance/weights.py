"""A layer's weights in the forms that relevance needs, kept from batch to batch."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

T = TypeVar("T")


class Weights:
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.whole, self.bias = channels_last(weight), bias
        self._forms: dict[str, tuple[Hashable, Any]] = {}

    @cached_property
    def positive(self) -> Tensor:
        return self.whole.clamp(min=0)

    @cached_property
    def negative(self) -> Tensor:
        return self.whole.clamp(max=0)

    @cached_property
    def absolute(self) -> Tensor:
        return self.whole.abs()

    def form(self, name: str, geometry: Hashable, make: Callable[[], T]) -> T:
        """Another form of the weights, which is kept until the input's geometry changes."""
        if (known := self._forms.get(name)) is None or known[0] != geometry:
            known = self._forms[name] = geometry, make()
        return cast(T, known[1])


class WeightCache:
    """Keeps each layer's `Weights` for as long as the model's parameters equal those it saw.

    Comparing values catches edits through `.data`, which torch's version counters miss.
    """

    def __init__(self) -> None:
        self._known: dict[int, tuple[list[Tensor], Weights]] = {}

    def get(self, key: int, sources: Sequence[Tensor], make: Callable[..., Weights]) -> Weights:
        """`make` is given copies of the `sources`."""
        seen, weights = self._known.get(key, ([], None))
        if weights is None or len(seen) != len(sources) or not all(map(_is_same, seen, sources)):
            copies = [source.detach().clone() for source in sources]
            self._known[key] = copies, (weights := make(*copies))
        return weights


def _is_same(first: Tensor, second: Tensor) -> bool:
    is_alike = (first.device, first.dtype) == (second.device, second.dtype)
    return is_alike and torch.equal(first, second)


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def precision_of(weight: Tensor) -> torch.dtype:
    return torch.promote_types(weight.dtype, torch.float32)
