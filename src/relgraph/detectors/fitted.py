"""A detector that is ready for use: what it has learnt, and its calibration."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from relgraph.detectors import measuring
from relgraph.detectors.base import Detector, State
from relgraph.detectors.evidence.sets import Evidence
from relgraph.detectors.statistics import conformal
from relgraph.errors import CalibrationError
from relgraph.storage.stopwatch import Stopwatch

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class FittedDetector:
    detector: Detector
    prepared: State
    """From the reference images."""
    state: State
    """From the fit part."""
    calibration: np.ndarray
    """The scores of clean images that it has not learnt from."""
    fpr: float = conformal.RATE

    def score(self, evidence: Evidence) -> np.ndarray:
        return score_with_each([self], evidence)[0]

    def state_on(self, device: "torch.device") -> dict[str, "torch.Tensor"]:
        """Sent there once, and not with every batch."""
        if device not in self._sent:
            as_tensor = sys.modules["torch"].as_tensor
            self._sent[device] = {k: as_tensor(v).to(device) for k, v in self.state.items()}
        return self._sent[device]

    @cached_property
    def _sent(self) -> dict["torch.device", dict[str, "torch.Tensor"]]:
        return {}

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        return conformal.p_values(self.calibration, scores)

    def flags(self, scores: np.ndarray) -> np.ndarray:
        return self.p_values(scores) <= self.fpr

    @property
    def threshold(self) -> float:
        return conformal.threshold(self.calibration, self.fpr)

    @property
    def n_missing(self) -> int:
        """How many more calibration images it needs before it can flag anything."""
        return max(0, conformal.images_needed(self.fpr) - len(self.calibration))

    def calibrated(self, scores: np.ndarray, fpr: float) -> Self:
        result = replace(self, calibration=scores, fpr=fpr)
        result.check_calibration()
        return result

    def check_calibration(self) -> None:
        if self.n_missing:
            raise CalibrationError(
                f"a false alarm rate of {self.fpr:g} needs at least "
                f"{conformal.images_needed(self.fpr)} calibration images, not "
                f"{len(self.calibration)}. Identical images count once"
            )


def score_with_each(
    fits: Sequence[FittedDetector], evidence: Evidence, timed: Stopwatch | None = None
) -> list[np.ndarray]:
    """For fits of one detector, which measures each input once for them all."""
    timed, parts = timed or Stopwatch(), [[np.empty(0)] for _ in fits]
    for batch in measuring.batches(fits[0].detector, evidence) if fits else ():
        with timed("measure", len(batch.table)):
            measured = measuring.measure(fits[0].detector, fits[0].prepared, batch)
        for fit, scores in zip(fits, parts, strict=True):
            with timed("score", len(batch.table)):
                scores.append(measuring.score(fit.detector, fit.state, measured))
    return [np.concatenate(scores) for scores in parts]
