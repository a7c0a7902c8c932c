"""What a search lowers, for each image."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from relgraph.attacks.engine.rows import Rows
from relgraph.attacks.threat import MISCLASSIFICATION, Threat, log_odds
from relgraph.runtime.features import Outputs, with_features


@dataclass(frozen=True)
class Guides(Rows):
    """The outputs of a real image for each copy to take on."""

    logits: Tensor
    features: Tensor
    is_followed: Tensor

    def losses(self, outputs: Outputs) -> Tensor:
        """Relative distances, and a push while the guide's class has under half its usual lead."""
        pairs = (_centred(outputs.logits), _centred(self.logits)), (outputs.features, self.features)
        distances = [(a - b).square().sum(1) / b.square().sum(1).clamp_min(1e-12) for a, b in pairs]
        classes = self.logits.argmax(1)
        lead, usual = (MISCLASSIFICATION.margin(z, classes) for z in (outputs.logits, self.logits))
        return distances[0] + distances[1] + (0.5 - lead / usual.clamp_min(1e-12)).relu()


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(1, keepdim=True)


@dataclass(frozen=True)
class Aim(Rows):
    classes: Tensor
    signs: Tensor
    """1 to leave the class, and −1 to reach it."""
    guides: Guides | None = None

    @classmethod
    def of(cls, threat: Threat, classes: Tensor, guides: Guides | None = None) -> Self:
        return cls(classes, torch.full_like(classes, -1 if threat.is_targeted else 1), guides)

    def margins(self, logits: Tensor) -> Tensor:
        """Negative for a copy that succeeds."""
        return self.signs * MISCLASSIFICATION.margin(logits, self.classes)

    def outputs(self, model: nn.Module, images: Tensor) -> Outputs:
        if self.guides is not None:
            return with_features(model, images)
        logits = model(images).float()
        return Outputs(logits, logits)

    def losses(self, outputs: Outputs) -> Tensor:
        """The class's log-odds, whose gradient points as the cross-entropy's and never vanishes."""
        odds = self.signs * log_odds(outputs.logits, self.classes)
        if self.guides is None:
            return odds
        return torch.where(self.guides.is_followed, self.guides.losses(outputs), odds)
