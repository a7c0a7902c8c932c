"""Settings and state that have one row for each image of a batch."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

PerImage = float | Tensor
"""One value for all images, or one for each."""


@dataclass(frozen=True)
class Rows:
    def __getitem__(self, rows: Tensor) -> Self:
        """`rows` are indices in rising order."""
        held = {name: v for name, v in vars(self).items() if isinstance(v, Tensor | Rows)}
        return replace(self, **{name: value[rows] for name, value in held.items()})


def for_each(value: PerImage, images: Tensor) -> Tensor:
    return torch.as_tensor(value, dtype=images.dtype, device=images.device).expand(len(images))
