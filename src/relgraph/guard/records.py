"""The scores that a guard keeps, from which its threshold and its summary follow."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from relgraph.config import Among
from relgraph.detectors.statistics.conformal import images_needed
from relgraph.errors import InputError
from relgraph.settings import Json
from relgraph.storage.tables import Table
from relgraph.storage.tensors import Arrays

UNKNOWN = -1


@dataclass(frozen=True)
class Judged:
    """Clean images. A label or a prediction may be UNKNOWN."""

    scores: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        unknown = np.full(len(arrays["scores"]), UNKNOWN)
        return cls(arrays["scores"], *(arrays.get(n, unknown) for n in ("labels", "predictions")))

    @classmethod
    def from_table(cls, scores: np.ndarray, rows: Table, has_labels: bool = True) -> Self:
        known = {"labels": rows.read("label")} if has_labels else {}
        return cls.of(known | {"scores": scores, "predictions": rows.read("prediction")})

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice) -> Self:
        return self.of({name: column[rows] for name, column in vars(self).items()})

    def __add__(self, other: Self) -> Self:
        return self.of({k: np.concatenate([v, vars(other)[k]]) for k, v in vars(self).items()})

    @property
    def is_correct(self) -> np.ndarray | None:
        is_known = (self.labels != UNKNOWN).all() and (self.predictions != UNKNOWN).all()
        return self.labels == self.predictions if is_known else None

    @property
    def truth(self) -> np.ndarray:
        """The labels, or without them the predictions."""
        return np.where(self.labels == UNKNOWN, self.predictions, self.labels)

    def counts_towards(self, among: Among) -> np.ndarray:
        if among == "all":
            return np.ones(len(self), bool)
        if self.is_correct is None:
            raise InputError(
                "a rate among correct predictions needs labels, and the calibration images have "
                "none: give labelled ones"
            )
        return self.is_correct


@dataclass(frozen=True)
class HeldBack:
    """Scores are kept, not rates, so that the summary follows a new calibration."""

    clean: Judged
    attacked: dict[str, np.ndarray]
    threats: dict[str, Json]
    """Each attack's method, family and ε, and `n_tried`: the correct images that it was given."""
    changed: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Of harmlessly changed images that are still classified correctly."""
    classes: np.ndarray | None = None
    """Those of all the images that were given, where those were more than the `clean` ones."""
    proven: np.ndarray | None = None
    """For each correct image, the least score of a misclassified copy within the guard's ε."""


@dataclass(frozen=True)
class Calibration:
    images: Judged
    among: Among
    may_borrow: bool
    """Its images are like the held-back ones, which the fit has not seen either."""

    @property
    def scores(self) -> np.ndarray:
        return np.asarray(self.images.scores[self.images.counts_towards(self.among)])

    def enough_for(self, fpr: float, held_back: HeldBack) -> tuple[Self, HeldBack]:
        """With as few of the held-back images as that rate needs, if it may have them."""
        if not self.may_borrow or (n_missing := images_needed(fpr) - len(self.scores)) <= 0:
            return self, held_back
        gained = held_back.clean.counts_towards(self.among).cumsum()
        count = min(int(np.searchsorted(gained, n_missing)) + 1, len(gained) - 1)
        longer = replace(self, images=self.images + held_back.clean[:count])
        return longer, replace(held_back, clean=held_back.clean[count:])
