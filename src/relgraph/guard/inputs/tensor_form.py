"""The form in which a guard takes tensors: the one that it was fitted on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from relgraph.data.decoding.recipe import Recipe
from relgraph.data.decoding.steps import overshoots
from relgraph.errors import InputError
from relgraph.runtime import check_unit_range

_OVERSHOOT = 0.75  # above that of a bicubic or Lanczos resize
_ROUNDING = 5e-3  # of a normalised value in bfloat16, on the scale [0, 1]


@dataclass(frozen=True)
class TensorForm:
    """Bytes are always pixels. Floats lie in [0, 1], or were normalised by `mean` and `std`."""

    recipe: Recipe
    mean: list[float] | None = None
    std: list[float] | None = None

    @property
    def is_normalised(self) -> bool:
        return self.std is not None

    def holds(self, floats: Tensor) -> bool:
        """Whether they lie in [0, 1], as far as the recipe keeps them there."""
        return bool(-self._overshoot <= floats.min() and floats.max() <= 1 + self._overshoot)

    def to_unit(self, batch: Tensor) -> Tensor:
        """Float32 on the scale [0, 1], on the CPU. A copy, since a caller may reuse a buffer."""
        images = batch.detach().to("cpu", torch.float32, copy=True).contiguous()
        if batch.dtype == torch.uint8:
            white = min(self.recipe.white or 255, 255)
            if white < 255 and (images > white).any():
                raise InputError(f"the images are brighter than the guard's `white`, {white:g}")
            return images.div_(white)
        if self.is_normalised:
            images = images * self._per_channel(self.std) + self._per_channel(self.mean)
            if not self._overshoot:
                inside = images.clamp(0, 1)
                images = torch.where((images - inside).abs() <= _ROUNDING, inside, images)
        if len(images) and not self.holds(images):
            check_unit_range(images, "the images" + ", once denormalised," * self.is_normalised)
        return images

    def from_unit(self, image: np.ndarray) -> np.ndarray:
        if not self.is_normalised:
            return image
        return np.asarray(
            (image - self._per_channel(self.mean).numpy()) / self._per_channel(self.std).numpy()
        )

    @property
    def _overshoot(self) -> float:
        return _OVERSHOOT if overshoots(self.recipe.steps or []) else 0.0

    @staticmethod
    def _per_channel(values: list[float] | None) -> Tensor:
        return torch.tensor(values, dtype=torch.float32).reshape(-1, 1, 1)
