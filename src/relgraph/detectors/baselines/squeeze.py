"""Feature squeezing (Xu et al. 2018)."""

import itertools

import numpy as np
import torch
from torch import Tensor

from relgraph.attacks.threat import MISCLASSIFICATION
from relgraph.detectors.base import Detector, State
from relgraph.detectors.built_in import SqueezeSettings
from relgraph.detectors.evidence.inputs import Batch, Examples, Inputs, Measured
from relgraph.detectors.statistics.ranking import auroc
from relgraph.runtime import batch_size, device_of, predict_logits
from relgraph.runtime.filters import median_filter, reduce_depth

_BITS = (1, 2, 3, 4, 5)
_WINDOWS = (2, 3)


class Squeeze(SqueezeSettings, Detector):
    """The larger L1 change of the softmax under bit-depth reduction and median smoothing.

    The depth and the window are chosen on the fit part.
    """

    def measure(self, inputs: Inputs, prepared: State) -> Tensor:
        model, before = inputs.model, torch.from_numpy(inputs.logits).double().softmax(1)
        images = torch.from_numpy(inputs.images).to(device_of(model))
        size, changes = batch_size(model, images.shape[1:]), []
        for index in range(len(_BITS + _WINDOWS)):
            after = predict_logits(model, _squeeze(images, index), size).double().softmax(1)
            changes.append((after - before).abs().sum(1))
        return torch.stack(changes, dim=1)

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        """Falls as the predicted class gains on the squeezed images, and never saturates."""
        squeezed = (inputs.model(_squeeze(inputs.images, index)) for index in fitted["squeezers"])
        predicted = inputs.logits.argmax(1)
        margins = [MISCLASSIFICATION.margin(z, predicted) for z in (inputs.logits, *squeezed)]
        return (-torch.stack(margins) / 4).exp().sum(0)

    def fit(self, examples: Examples, seed: int) -> State:
        def quality(pair: tuple[int, int]) -> float:
            scores = examples.features[:, pair].max(1)
            return auroc(scores[~examples.adversarial], scores[examples.adversarial])

        pairs = itertools.product(range(len(_BITS)), range(len(_BITS), len(_BITS) + len(_WINDOWS)))
        return {"squeezers": np.array(max(pairs, key=quality))}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return np.asarray(measured.features[:, fitted["squeezers"]].max(1))

    def note(self, fitted: State) -> str:
        bits, window = (np.array(_BITS + _WINDOWS))[fitted["squeezers"]]
        return f"{bits}-bit depth, {window}×{window} median"


def _squeeze(images: Tensor, index: int) -> Tensor:
    squeezer = reduce_depth if index < len(_BITS) else median_filter
    return squeezer(images, (_BITS + _WINDOWS)[index])
