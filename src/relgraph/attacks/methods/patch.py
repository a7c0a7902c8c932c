"""A rectangle in any colours: one for each image, or one for them all."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from relgraph.attacks.built_in import PatchSettings, threat_of
from relgraph.attacks.engine.gradients import look
from relgraph.attacks.engine.losses import Aim
from relgraph.attacks.engine.regions import Box, Region
from relgraph.attacks.engine.search import Schedule
from relgraph.attacks.geometry import per_image
from relgraph.attacks.grid import rounded
from relgraph.attacks.methods.base import Means
from relgraph.attacks.methods.gradient import Searching
from relgraph.attacks.threat import Threat
from relgraph.runtime import device_of, predict_logits
from relgraph.runtime.precision import has_bfloat16
from relgraph.storage.tables import image_shape

_TRAINING_BYTES = 256 << 20
_TRAINING_BATCH = 16
_ENOUGH_LEAD = 3.0
Places = tuple[Tensor, slice, Tensor, Tensor]
"""An index that gives each image's patch, as (images, height, width, channels)."""


class Patch(PatchSettings, Searching):
    """LaVAN (Karmon et al. 2018) for each image, or a universal patch (Brown et al. 2017)."""

    _patch: Tensor

    def prepared(self, model: nn.Module, means: Means) -> Self:
        channels, *sides = shape = image_shape(means.examples)
        patch = torch.rand(channels, *self.extent(*sides)).to(device_of(model))
        if not self.universal:
            return self
        examples = means.examples.select(slice(_TRAINING_BYTES // (4 * math.prod(shape))))
        images, classes = (torch.tensor(examples.read(name)) for name in ("image", "label"))
        ready = self.model_copy()
        if self.targeted:
            n_classes = predict_logits(model, images[:1], 1).shape[1]
            ready._targets = [int(torch.randint(n_classes, ()))]
            classes = torch.full_like(classes, ready._targets[0])
        ready._patch = self._trained(patch, model, images, classes)
        return ready

    def region(self, images: Tensor) -> Region:
        mask = torch.zeros_like(images[:, :1], dtype=torch.bool)
        mask[self._places(images)] = True
        return Box.inside(images, mask)

    def schedule(self, images: Tensor) -> Schedule:
        return Schedule.of(images, self.steps, self.step_size or 0.25, 0.9, 0.5, self.confidence)

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        if self.universal:
            return _pasted(images, rounded(self._patch, threat.levels), self._places(images))
        return super().pursue(model, images, classes, threat)

    def _trained(self, patch: Tensor, model: nn.Module, images: Tensor, classes: Tensor) -> Tensor:
        optimizer = torch.optim.Adam([patch], betas=(0.8, 0.99), maximize=True)
        is_rough = self.precision == "auto" and has_bfloat16(patch)
        for step in range(self.training_steps):
            rows = torch.randint(len(images), (_TRAINING_BATCH,))
            batch = images[rows].to(patch.device)
            aim, places = (
                Aim.of(threat_of(self), classes[rows].to(patch.device)),
                self._places(batch),
            )
            found = look(model, _pasted(batch, patch, places), aim, in_bfloat16=is_rough)
            # Images that the patch fools already leave it to the others.
            weights = per_image((found.margins + _ENOUGH_LEAD).sigmoid(), batch)
            patch.grad = (weights * found.direction)[places].sum(0).permute(2, 0, 1)
            rate = (self.step_size or 0.15) * (1 - step / self.training_steps)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            patch.clamp_(0, 1)
        return patch

    def _places(self, images: Tensor) -> Places:
        extent, count = self.extent(*images.shape[2:]), len(images)
        corners = [
            torch.full((count,), self.place[axis]) if self.place else torch.randint(room, (count,))
            for axis, room in enumerate(
                s - e + 1 for s, e in zip(images.shape[2:], extent, strict=True)
            )
        ]
        rows, columns = (c[:, None] + torch.arange(e) for c, e in zip(corners, extent, strict=True))
        return torch.arange(count)[:, None, None], slice(None), rows[..., None], columns[:, None]


def _pasted(images: Tensor, patch: Tensor, places: Places) -> Tensor:
    result = images.clone()
    result[places] = patch.permute(1, 2, 0)
    return result
