"""Scoring images whose classes may be known, and noting what comes of each."""

from collections import deque

import numpy as np

from relgraph.data.duplicates import Seen, image_digests
from relgraph.guard.inputs.given import Batches, Given
from relgraph.guard.records import Judged
from relgraph.guard.state import GuardState


class Ledger:
    def __init__(self, guard: GuardState, given: Given) -> None:
        self._guard, self.given = guard, given
        self._rows = [(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))]

    def passing(self, distinct: bool = False) -> Batches:
        """Gives each batch on, on the scale [0, 1], once it is noted."""
        guard, seen = self._guard, Seen()
        size = guard.extractor.batch_size(guard.form.recipe.shape)
        for images, labels in self.given.unit_batches(guard.form, size):
            if distinct:
                is_new = seen.are_new(image_digests(images.numpy()))
                images, labels = images[is_new], labels[is_new]
            predictions, scores = guard.extractor.predict_and_score(guard.detector, [images])
            self._rows.append((scores, labels, predictions))
            yield images, labels

    def whole(self, distinct: bool = False) -> Judged:
        deque(self.passing(distinct), 0)
        return self.so_far()

    def so_far(self) -> Judged:
        scores, given, predictions = map(np.concatenate, zip(*self._rows, strict=True))
        labels = self.given.outputs_for(given, self._guard.n_classes, self._guard.class_names)
        known = {} if labels is None else {"labels": labels}
        return Judged.of(known | {"scores": scores, "predictions": predictions})
