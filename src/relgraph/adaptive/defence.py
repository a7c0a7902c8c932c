"""A fitted detector with its evidence, and the best copies that an attack has found against it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.fused.veto import Veto, has_veto
from relgraph.runtime import predict_logits


@dataclass(frozen=True)
class Defence:
    fitted: FittedDetector
    extractor: EvidenceExtractor

    @property
    def veto_alone(self) -> "Defence | None":
        """If it has a veto and more. What the veto flags, the whole flags too."""
        if not has_veto(self.fitted.state) or isinstance(self.fitted.detector, Veto):
            return None
        extractor = replace(self.extractor, needs=Veto.needs, heatmap_depth=None)
        return Defence(replace(self.fitted, detector=Veto()), extractor)

    def scores_if_wrong(self, copies: Tensor, labels: Tensor) -> Tensor:
        """The real detector's, and infinity for a copy that is classified correctly."""
        scores, truth = np.full(len(copies), np.inf), labels.cpu().numpy()
        if len(copies):
            logits = predict_logits(self.extractor.model, copies, len(copies))
            rows = np.flatnonzero(logits.argmax(1).numpy() != truth)
            predictions, found = self.extractor.predict_and_score(self.fitted, [copies[rows]])
            scores[rows] = np.where(predictions != truth[rows], found, np.inf)
        return torch.from_numpy(scores)


class Best:
    """For each image, the copy with the lowest cost so far, or else the image itself."""

    def __init__(self, images: Tensor, enough: float) -> None:
        self.copies, self._enough = images.clone(), enough
        self._costs = torch.full((len(images),), torch.inf, dtype=torch.float64)
        self._is_given_up = torch.zeros(len(images), dtype=torch.bool)

    def offer(self, rows: Tensor, copies: Tensor, costs: Tensor) -> None:
        is_better = (costs := costs.cpu().double()) < self._costs[rows]
        self._costs[rows[is_better]] = costs[is_better]
        self.copies[rows[is_better]] = copies[is_better]

    def give_up(self, rows: Tensor, copies: Tensor, costs: Tensor) -> None:
        """On these images, after a last offer that passes nothing."""
        self.offer(rows, copies, costs)
        self._is_given_up[rows] = True

    @property
    def is_open(self) -> Tensor:
        return (self._costs > self._enough) & ~self._is_given_up
