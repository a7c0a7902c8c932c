"""Feature squeezing (Xu et al. 2018)."""

import itertools
from typing import ClassVar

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
        from relgraph.views.filters import median_filter, reduce_depth

        images = torch.from_numpy(inputs.images)
        size = batch_size(inputs.model, images.shape[1:])
        original = torch.from_numpy(inputs.logits).double().softmax(1)
        squeezed = itertools.chain(
            (reduce_depth(images, bits) for bits in _BITS),
            (median_filter(images, window) for window in _WINDOWS),
        )
        changes = [
            predict_logits(inputs.model, s, size).double().softmax(1) - original for s in squeezed
        ]
        return torch.stack(changes, dim=1).abs().sum(2).numpy()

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
        return f"{bits} bits, {window}×{window} median"
