"""All that a guard makes of one batch: scores, the reasons for them, and the likeliest classes."""

from functools import cached_property
from typing import cast

import numpy as np
from torch import Tensor, as_tensor
from torch.nn import functional

from relgraph.detectors import measuring
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.fused import reasons
from relgraph.detectors.fused.detector import Fused
from relgraph.detectors.fused.features import AnyBatch
from relgraph.detectors.fused.reading import Reading
from relgraph.detectors.settings import ROBUST_OPINION
from relgraph.runtime import undisturbed

FOREIGN = "unlike any fitted image"
_BLANK = 2.5 / 255
# For the suggested class: the weights of log probabilities, and what counts against the prediction.
_VIEWS, _OTHERS, _WITNESS, _DISTRUST = 0.15, 0.3, 1.0, 3.0
_LEAST_PROBABILITY = 1e-4


class Assessment:
    """`images` are one batch, on the scale [0, 1]."""

    @undisturbed()
    def __init__(
        self, extractor: EvidenceExtractor, fitted: FittedDetector, images: Tensor
    ) -> None:
        self._images, self._fitted, found = images, fitted, extractor.tensors(images)
        self._table, self._reading = found.table, None
        if isinstance(fitted.detector, Fused):
            features = fitted.detector.measure(cast(AnyBatch, found), fitted.prepared)
            self._reading = Reading.of(features, fitted.state_on(found.device))
            self.scores: np.ndarray = self._reading.scores.cpu().double().numpy()
            measuring.check_output(fitted.detector, "scores", self.scores, (len(images),))
        else:
            self.scores = fitted.score(extractor.as_evidence(images, found))
        self.logits = self._table.read("logits")
        self.p_values, self.flagged = fitted.p_values(self.scores), fitted.flags(self.scores)

    def columns(self) -> dict[str, np.ndarray]:
        predictions = self._table.read("prediction")
        suggested, why = predictions.copy(), np.full(len(predictions), "", object)
        if len(rows := np.flatnonzero(self.flagged)):
            suggested[rows], added = self._likeliest(rows), self.contributions(rows)
            why[rows] = np.array(list(added))[np.argmax(list(added.values()), 0)]
        why[self._is_foreign()] = FOREIGN
        return {
            "prediction": predictions,
            "score": self.scores,
            "p_value": self.p_values,
            "flagged": self.flagged,
            "suggested": suggested,
            "reason": why,
        }

    @undisturbed()
    def contributions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """What each kind of evidence adds to the score of a usual clean image."""
        if self._reading is None:
            kind = next(iter(self._fitted.detector.kinds), "activations")
            return {kind: self.scores[rows] - np.median(self._fitted.calibration)}
        added = reasons.contributions(self._reading, as_tensor(rows))
        return {kind: values.cpu().numpy() for kind, values in added.items()}

    @cached_property
    def further_logits(self) -> dict[str, Tensor]:
        """Of the views, the occlusions and the witnesses, each as (inputs × looks × classes)."""
        found = {}
        if "view_logits" in self._table.columns:
            found["views"] = as_tensor(self._table.read("view_logits"))
        for kind in (kind for kind in ("occlusion", "grad-cam") if kind in self._table.columns):
            found[kind] = as_tensor(self._table.read(kind))[:, None, :-1]
        if self._reading is not None and self._reading.witness_logits is not None:
            found["witness"] = self._reading.witness_logits[:, None].cpu()
        if ROBUST_OPINION in self._table.columns:
            found["robust-witness"] = as_tensor(self._table.read(ROBUST_OPINION))[:, None]
        return found

    def _likeliest(self, rows: np.ndarray) -> np.ndarray:
        own = as_tensor(self.logits[rows])
        # The model's own ranking breaks ties, and decides where there is nothing else.
        belief = 1e-3 * own - _DISTRUST * functional.one_hot(own.argmax(1), own.shape[1])
        for kind, logits in self.further_logits.items():
            weight = {"views": _VIEWS, "witness": _WITNESS}.get(kind, _OTHERS)
            belief += weight * (logits[rows].softmax(2).mean(1) + _LEAST_PROBABILITY).log()
        return belief.argmax(1).numpy()

    @undisturbed()
    def _is_foreign(self) -> np.ndarray:
        darkest, brightest = self._images.flatten(2).aminmax(dim=2)
        is_foreign = ((brightest - darkest) < _BLANK).all(1)
        if self._reading is not None:
            is_foreign |= as_tensor(reasons.is_foreign(self._reading)).cpu()
        return np.asarray(is_foreign.numpy())
