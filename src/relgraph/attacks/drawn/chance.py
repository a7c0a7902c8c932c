"""Random settings. They are drawn on the CPU, so that a seed means the same on every device."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return uniform(math.log(low), math.log(high), *shape).exp()


def happens(chance: float, *shape: int) -> Tensor:
    return torch.rand(shape) < chance


def one_of(choices: Sequence[T]) -> T:
    return choices[int(torch.randint(len(choices), ()))]


def rectangle(sides: Sequence[int], share: float) -> tuple[slice, slice]:
    """The rows and columns of one that covers about this share of an image, anywhere in it."""
    stretch, spans = float(log_uniform(0.7, 1.4)), []
    for side, factor in zip(sides, (stretch, 1 / stretch), strict=True):
        length = min(side, max(1, round(side * math.sqrt(share) * factor)))
        start = one_of(range(side - length + 1))
        spans.append(slice(start, start + length))
    return spans[0], spans[1]
