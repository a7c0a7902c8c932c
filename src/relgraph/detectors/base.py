"""The interface of a detector."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from relgraph.detectors.evidence.inputs import Batch, Examples, Inputs, Measured, Reference
from relgraph.detectors.settings import DetectorSettings
from relgraph.detectors.statistics.arrays import Array
from relgraph.detectors.statistics.logistic import fit_logistic, logistic_score

if TYPE_CHECKING:
    from torch import Tensor

State = dict[str, np.ndarray]


class Hurdle(NamedTuple):
    """One of the scores that an attacker must get under the threshold."""

    scores: Tensor
    witness_logits: Tensor | None = None
    """Of a witness that the score rests on. Winning it over helps where the score is flat."""
    is_the_score: bool = False
    """It is on the score's own scale, and not only a stand-in with a like gradient."""


class Detector(DetectorSettings, ABC):
    """Subclass this to add a detector. Its fields are its parameters in the config.

    It keeps nothing itself: what it learns is a dict of arrays, which is saved without pickling.
    Only `measure` is required. By default its features go to a tuned logistic regression.
    """

    def prepare(self, reference: Reference, seed: int) -> State:
        """Learn from the reference images, once. Called if the detector needs "reference"."""
        return {}

    @abstractmethod
    def measure(self, inputs: Inputs, prepared: State) -> object:
        """One row of features per input: an array, a scipy sparse array, or a dict of arrays."""

    def fit(self, examples: Examples, seed: int) -> State:
        """Learn from one fitting set, or raise UndefinedDetectorError."""
        return fit_logistic(examples) if self.learns_from_attacks else {}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        """One finite score per input, higher for more suspicious ones."""
        if self.learns_from_attacks:
            return logistic_score(measured.features, fitted)
        return np.asarray(measured.features[:, 0])

    def smooth_measure(self, inputs: Batch[Tensor], prepared: State) -> Tensor:
        """`measure` in differentiable torch, for the adaptive attack.

        `inputs` has the attributes of `Inputs`, as tensors.
        """
        raise NotImplementedError

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        """A smooth stand-in for the score. Only its gradient is used."""
        features = self.smooth_measure(inputs, prepared).reshape(len(inputs), -1)
        if self.learns_from_attacks:
            return features[:, fitted["columns"]] @ features.new_tensor(fitted["weights"])
        return features[:, 0]

    def hurdles(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> list[Hurdle]:
        """Where the score is the highest of several, each of those, so that none hides another."""
        return [Hurdle(self.surrogate(inputs, prepared, fitted))]

    @classmethod
    def has_surrogate(cls) -> bool:
        scores_as_usual = cls.score is Detector.score
        is_smooth = cls.smooth_measure is not Detector.smooth_measure
        return cls.surrogate is not Detector.surrogate or (is_smooth and scores_as_usual)

    def note(self, fitted: State) -> str:
        """What the tables should say about this fit."""
        return ""


class SmoothDetector(Detector):
    """One whose `measure` takes tensors as well as arrays, and so serves the adaptive attack."""

    @abstractmethod
    def measure(self, inputs: Batch[Array], prepared: State) -> object: ...

    def smooth_measure(self, inputs: Batch[Tensor], prepared: State) -> Tensor:
        return cast("Tensor", self.measure(inputs, prepared))
