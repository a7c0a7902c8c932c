"""HopSkipJump, through the Adversarial Robustness Toolbox."""

import math
from typing import Self

import numpy as np
import torch
from art.attacks import evasion
from art.estimators.classification import BlackBoxClassifier
from torch import Tensor, nn
from torch.nn import functional

from relgraph.attacks.built_in import HopSkipJumpSettings
from relgraph.attacks.geometry import CLEARANCE, lengths
from relgraph.attacks.methods.base import BuiltInAttack, Means
from relgraph.attacks.threat import Threat
from relgraph.runtime import batch_size, predict_logits
from relgraph.storage.tables import image_shape

_MOST_STARTS, _START_BYTES = 1000, 128 << 20


class HopSkipJump(HopSkipJumpSettings, BuiltInAttack):
    """Walks along the decision boundary, and sees only decisions (Chen et al. 2020).

    It starts from the nearest of the attacker's own images that meets the criterion.
    """

    _starts: Tensor
    _logits: Tensor

    def prepared(self, model: nn.Module, means: Means) -> Self:
        shape, ready = image_shape(means.examples), self.model_copy()
        count = min(_MOST_STARTS, _START_BYTES // (4 * math.prod(shape)))
        ready._starts = torch.tensor(means.examples.select(slice(count)).read("image"))
        ready._logits = predict_logits(model, ready._starts, batch_size(model, shape))
        ready._targets = ready._logits.argmax(1).unique().tolist()
        return ready

    def pursue(self, model: nn.Module, images: Tensor, classes: Tensor, threat: Threat) -> Tensor:
        size = batch_size(model, images.shape[1:])
        pairs = zip(images.cpu().split(1), classes.cpu().split(1), strict=True)
        return torch.cat([self._walk(model, *pair, threat, size) for pair in pairs]).to(images)

    def _walk(
        self, model: nn.Module, image: Tensor, of: Tensor, threat: Threat, size: int
    ) -> Tensor:
        def succeeds(logits: Tensor) -> Tensor:
            return threat.criterion.margin(logits, of.expand(len(logits))) < -CLEARANCE

        def decide(queries: np.ndarray) -> np.ndarray:
            """ART sees two classes, of which the second is success."""
            logits = predict_logits(model, torch.tensor(queries, dtype=torch.float32), size)
            return functional.one_hot(succeeds(logits).long(), 2).numpy()

        if not len(starts := self._starts[succeeds(self._logits)]):
            return image
        start = starts[lengths(starts - image).argmin(0, keepdim=True)]
        oracle = BlackBoxClassifier(decide, tuple(image.shape[1:]), 2, clip_values=(0, 1))
        attack = evasion.HopSkipJump(oracle, size, max_iter=self.steps, verbose=False)
        copy = torch.from_numpy(attack.generate(image.numpy(), x_adv_init=start.numpy()))
        return copy.clamp(0, 1) if lengths(copy - image) <= (self.eps or math.inf) else image
