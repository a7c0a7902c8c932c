"""The interface of a detector. Its modules import heavy libraries late, as attacks do."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from relgraph.detectors.inputs import Examples, Inputs, Measured, Reference
from relgraph.detectors.logistic import fit_logistic, logistic_score
from relgraph.settings import Settings

State = dict[str, np.ndarray]
NEEDS = ("graphs", "importance", "views", "reference", "images", "model", "gpu")


class Detector(Settings, ABC):
    """A detector's fields are its parameters in the config.

    It keeps nothing itself: what it learns is a dict of arrays, which is saved without pickling.
    Only `measure` is required. By default its features go to a tuned logistic regression.
    """

    needs: ClassVar[set[str]] = set()
    """What it uses beyond logits and activations, from NEEDS."""
    learns_from_attacks: ClassVar[bool] = True

    def prepare(self, reference: Reference, seed: int) -> State:
        """Learn from the reference images, once. Called if the detector needs "reference"."""
        return {}

    @abstractmethod
    def measure(self, inputs: Inputs, prepared: State) -> Any:
        """One row of features per input."""

    def fit(self, examples: Examples, seed: int) -> State:
        """Learn from one fitting set, or raise UndefinedDetectorError."""
        return fit_logistic(examples) if self.learns_from_attacks else {}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        """One finite score per input, higher for more suspicious ones."""
        if self.learns_from_attacks:
            return logistic_score(measured.features, fitted)
        return measured.features[:, 0]

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        """`measure` in differentiable torch, for the adaptive attack.

        `inputs` has the attributes of `Inputs`, as tensors.
        """
        raise NotImplementedError

    def surrogate(self, inputs: Any, prepared: State, fitted: State) -> Any:
        """A smooth stand-in for the score. Only its gradient is used."""
        features = self.smooth_measure(inputs, prepared).reshape(len(inputs), -1)
        if self.learns_from_attacks:
            return features[:, fitted["columns"]] @ features.new_tensor(fitted["weights"])
        return features[:, 0]

    @classmethod
    def has_surrogate(cls) -> bool:
        scores_as_usual = cls.score is Detector.score
        is_smooth = cls.smooth_measure is not Detector.smooth_measure
        return cls.surrogate is not Detector.surrogate or (is_smooth and scores_as_usual)

    def note(self, fitted: State) -> str:
        """What the tables should say about this fit."""
        return ""
