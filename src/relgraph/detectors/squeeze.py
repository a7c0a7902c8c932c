"""Feature squeezing (Xu et al. 2018)."""

import itertools
from typing import Any, ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.inputs import Examples, Inputs, Measured
from relgraph.detectors.ranking import auroc

_BITS = (1, 2, 3, 4, 5)
_WINDOWS = (2, 3)


class Squeeze(Detector):
    """The larger L1 change of the softmax under bit-depth reduction and median smoothing.

    The depth and the window are chosen on the fit part.
    """

    needs: ClassVar[set[str]] = {"images", "model"}

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        import torch

        from relgraph.runtime import batch_size, predict_logits

        images, logits = torch.from_numpy(inputs.images), torch.from_numpy(inputs.logits)
        size = batch_size(inputs.model, images.shape[1:])
        squeezed = (_squeeze(images, index) for index in range(len(_BITS + _WINDOWS)))
        changes = [_change(logits, predict_logits(inputs.model, own, size)) for own in squeezed]
        return torch.stack(changes, dim=1).numpy()

    def surrogate(self, inputs: Any, prepared: State, fitted: State) -> Any:
        """Falls as the predicted class gains on the squeezed images, and never saturates."""
        from relgraph.attacks.margins import margin

        squeezed = (inputs.model(_squeeze(inputs.images, index)) for index in fitted["squeezers"])
        margins = [margin(logits, inputs.logits.argmax(1)) for logits in (inputs.logits, *squeezed)]
        return sum((-own / 4).exp() for own in margins)

    def fit(self, examples: Examples, seed: int) -> State:
        def quality(pair: tuple[int, int]) -> float:
            scores = examples.features[:, pair].max(1)
            return auroc(scores[~examples.adversarial], scores[examples.adversarial])

        pairs = itertools.product(range(len(_BITS)), range(len(_BITS), len(_BITS) + len(_WINDOWS)))
        return {"squeezers": np.array(max(pairs, key=quality))}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return measured.features[:, fitted["squeezers"]].max(1)

    def note(self, fitted: State) -> str:
        bits, window = (np.array(_BITS + _WINDOWS))[fitted["squeezers"]]
        return f"{bits}-bit depth, {window}×{window} median"


def _squeeze(images: Any, index: int) -> Any:
    from relgraph.views.filters import median_filter, reduce_depth

    return (reduce_depth if index < len(_BITS) else median_filter)(
        images, (_BITS + _WINDOWS)[index]
    )


def _change(logits: Any, squeezed: Any) -> Any:
    return (squeezed.double().softmax(1) - logits.double().softmax(1)).abs().sum(1)
