"""A detector that needs no attacks to learn from."""

from functools import reduce
from typing import cast

import numpy as np
import torch
from torch import Tensor

from relgraph.detectors.base import Detector, State
from relgraph.detectors.built_in import StabilitySettings
from relgraph.detectors.evidence.inputs import Batch, Examples, Measured
from relgraph.detectors.fused.features import AnyBatch, graph_unsteadiness, margins
from relgraph.detectors.statistics.arrays import Array, library_of, like
from relgraph.detectors.statistics.profiles import class_profile

_SHARPNESS = 2.0


class Stability(StabilitySettings, Detector):
    """The soft maximum of three signs, each in standard deviations of clean images.

    The graph rewires across views more than its class's do; it rewires more than an input of that
    margin should; or the views do not keep the prediction.
    """

    def measure(self, inputs: AnyBatch, prepared: State) -> Tensor:
        """The margin, the views' mean margin, and then each view's and layer's unsteadiness."""
        leads = margins(inputs)
        columns = [leads[:, :1].asinh(), leads[:, 1:].mean(1, keepdim=True).asinh()]
        return torch.cat(columns + [block.flatten(1) for block in graph_unsteadiness(inputs)], 1)

    def fit(self, examples: Examples, seed: int) -> State:
        features, predictions = examples.features, examples.predictions
        fitted = class_profile(features[:, 2:], predictions, examples.n_classes)
        rewiring = _rewiring(features, predictions, fitted)
        fitted["trend"] = np.linalg.lstsq(features[:, :1] ** np.arange(3), rewiring)[0]
        signs = np.array(_signs(features, predictions, fitted))
        return fitted | {"centres": signs.mean(1), "scales": signs.std(1) + 1e-6}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        features: np.ndarray = measured.features
        return _soft_maximum(features, measured.predictions, fitted)

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        predictions = inputs.logits.argmax(1).cpu().numpy()
        return _soft_maximum(self.measure(inputs, prepared), predictions, fitted)


def _rewiring(features: Array, predictions: np.ndarray, fitted: State) -> Array:
    mean, spread = like(features, fitted["mean"][predictions]), like(features, fitted["spread"])
    rewiring: Array = ((features[:, 2:] - mean) / spread).mean(1)
    return rewiring


def _signs(features: Array, predictions: np.ndarray, fitted: State) -> list[Array]:
    rewiring = _rewiring(features, predictions, fitted)
    expected = sum(float(c) * features[:, 0] ** power for power, c in enumerate(fitted["trend"]))
    return [rewiring, rewiring - expected, -features[:, 1]]


def _soft_maximum(features: Array, predictions: np.ndarray, fitted: State) -> Array:
    signs = _signs(features, predictions, fitted)
    standardised = zip(signs, fitted["centres"].tolist(), fitted["scales"].tolist(), strict=True)
    sharpened = [_SHARPNESS * (sign - centre) / scale for sign, centre, scale in standardised]
    return cast(Array, reduce(library_of(features).logaddexp, sharpened) / _SHARPNESS)
