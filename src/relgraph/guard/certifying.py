"""Proving that no change within ε gets an image both misclassified and unflagged."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from relgraph.config import parse_settings
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.fused.veto import least_scores
from relgraph.errors import InputError
from relgraph.guard.inputs.given import Given
from relgraph.guard.state import GuardState
from relgraph.runtime import batch_size, predict_logits, undisturbed
from relgraph.settings import NonNegative, Settings


class _Radius(Settings):
    eps: Annotated[NonNegative, Field(le=1)]


def certify(guard: GuardState, detector: FittedDetector, given: Given, eps: object) -> np.ndarray:
    witness, recipe = guard.extractor.robust_witness, guard.form.recipe
    if witness is None or witness.kind != "certified":
        raise InputError("this guard can prove nothing: fit it with `certified=True`")
    radius = parse_settings(_Radius, {"eps": witness.eps if eps is None else eps}).eps
    size, odds, done = witness.batch_size(recipe.shape), [np.empty(0, np.float32)], 0
    for batch, classes in given.unit_batches(guard.form, size):
        truth = _true_classes(guard, given, batch, classes)
        for images, labels in zip(batch.split(size), truth.split(size), strict=True):
            reach = [radius]
            if given.files is not None:  # whose resizing may enlarge a change
                files = (given.files[row] for row in range(done, done + len(images)))
                reach = [recipe.read_with_spread(file, radius)[1] for file in files]
            odds.append(witness.least_odds(images, labels, torch.tensor(reach)).numpy())
            done += len(images)
    return detector.flags(least_scores(np.concatenate(odds), detector.state))


@undisturbed()
def _true_classes(
    guard: GuardState, given: Given, images: torch.Tensor, classes: np.ndarray
) -> torch.Tensor:
    """Without labels, the model's predictions."""
    labels = given.outputs_for(classes, guard.n_classes, guard.class_names)
    if labels is not None:
        return torch.as_tensor(labels)
    model = guard.extractor.model
    return predict_logits(model, images, batch_size(model, tuple(images.shape[1:]))).argmax(1)
