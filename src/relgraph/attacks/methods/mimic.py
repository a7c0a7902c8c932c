"""Copies whose outputs look like those of a real image of the wrong class."""

from typing import Self

import torch
from torch import Tensor, nn

from relgraph.attacks.built_in import MimicSettings
from relgraph.attacks.engine.losses import Aim, Guides
from relgraph.attacks.engine.regions import Box, Region
from relgraph.attacks.engine.search import Schedule
from relgraph.attacks.methods.base import Means
from relgraph.attacks.methods.gradient import Searching
from relgraph.attacks.threat import MISCLASSIFICATION, Threat
from relgraph.errors import InputError
from relgraph.runtime import batch_size, device_of
from relgraph.runtime.features import batched_features, with_features
from relgraph.storage.tables import image_shape

_MOST_GUIDES = 2000
_HESITANT_SHARE = 0.25


class Mimic(MimicSettings, Searching):
    """Feature adversaries (Sabour et al. 2016), guided by the nearest example of a wrong class."""

    _guides: Guides

    @torch.no_grad()
    def prepared(self, model: nn.Module, means: Means) -> Self:
        examples, device = means.examples.select(slice(_MOST_GUIDES)), device_of(model)
        batches = examples.batches(batch_size(model, image_shape(examples)))
        outputs = batched_features(model, (torch.tensor(b.read("image")) for b in batches))
        labels = torch.tensor(examples.read("label")).to(device)
        leads = MISCLASSIFICATION.margin(outputs.logits, labels)
        if len(labels[leads > 0].unique()) < 2:
            raise InputError("mimic needs correctly classified reference images of two classes")
        # The nearest images of another class are those that the model is least sure of.
        is_sure = leads >= leads[leads > 0].quantile(_HESITANT_SHARE)
        is_guide = is_sure | ((leads > 0) & ~torch.isin(labels, labels[is_sure]))
        ready = self.model_copy()
        ready._guides = Guides(*outputs, is_guide)[is_guide.nonzero()[:, 0]]
        ready._targets = labels[is_guide].unique().tolist()
        return ready

    @torch.no_grad()
    def aim(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Aim:
        features, theirs = with_features(model, images.clone()).features, self._guides.features
        # As the loss measures it, which would otherwise favour guides with faint features.
        distances = torch.cdist(features, theirs) / theirs.norm(dim=1).clamp_min(1e-12)
        is_of_class = self._guides.logits.argmax(1) == classes[:, None]
        is_barred = ~is_of_class if threat.is_targeted else is_of_class
        nearest = distances.masked_fill(is_barred, torch.inf).argmin(1)
        return Aim.of(threat, classes, self._guides[nearest])

    def region(self, images: Tensor) -> Region:
        return Box.around(images, self.eps, random_start=self.restarts > 1)

    def schedule(self, images: Tensor) -> Schedule:
        size = self.step_size or 2 * self.crossing_step(self.eps)
        return Schedule.of(images, self.steps, size, decay=0.9, momentum=0.75)
