"""A model and its guard as one `nn.Module`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.errors import InputError
from relgraph.guard.assessment import Assessment


class Guarded(NamedTuple):
    """What `Guard.module()` gives: tensors on the device of its input, without gradients."""

    logits: Tensor
    """The model's, from the forward pass that the guard makes anyway."""
    p_value: Tensor
    """As in `Guard.scan`, and so are the rest."""
    flagged: Tensor
    score: Tensor
    suggested: Tensor


class GuardedModel(nn.Module):
    def __init__(
        self, assess: Callable[[Tensor], Iterator[Assessment]], *networks: nn.Module
    ) -> None:
        super().__init__()
        # Registered, so that `.to(device)` moves them together.
        self.networks, self._assess, self.training = nn.ModuleList(networks), assess, False

    def train(self, mode: bool = True) -> Self:
        """A guard holds for the model in evaluation mode, and never changes the user's own."""
        return self

    def forward(self, images: Tensor) -> Guarded:
        if not isinstance(images, Tensor) or not len(images):
            raise InputError("the guard's module takes a tensor of images: give the rest to `scan`")
        parts = [found.columns() | {"logits": found.logits} for found in self._assess(images)]
        columns = (np.concatenate([part[name] for part in parts]) for name in Guarded._fields)
        return Guarded(*(torch.from_numpy(column).to(images.device) for column in columns))
