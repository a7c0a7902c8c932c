"""A detector that needs no attacks to learn from."""

from typing import Any, ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.distances import like
from relgraph.detectors.inputs import Examples, Inputs, Measured
from relgraph.detectors.profiles import class_profile

_SHARPNESS = 2.0


class Stability(Detector):
    """The soft maximum of three signs, each in standard deviations of clean images.

    The graph rewires across views more than its class's do; it rewires more than an input of that
    margin should; or the views do not keep the prediction.
    """

    needs: ClassVar[set[str]] = {"graphs", "views"}
    learns_from_attacks: ClassVar[bool] = False

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return self.smooth_measure(inputs, prepared).numpy()

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        """The margin, the views' mean margin, and then each view's and layer's unsteadiness."""
        import torch

        from relgraph.detectors.evidence import graph_unsteadiness, margins

        leads = margins(inputs)
        columns = [leads[:, :1].asinh(), leads[:, 1:].mean(1, keepdim=True).asinh()]
        return torch.cat(columns + [own.flatten(1) for own in graph_unsteadiness(inputs)], 1)

    def fit(self, examples: Examples, seed: int) -> State:
        features, predictions = examples.features, examples.predictions
        fitted = class_profile(features[:, 2:], predictions, examples.n_classes)
        rewiring = _rewiring(features, predictions, fitted)
        fitted["trend"] = np.linalg.lstsq(features[:, :1] ** np.arange(3), rewiring)[0]
        signs = np.array(_signs(features, predictions, fitted))
        return fitted | {"centres": signs.mean(1), "scales": signs.std(1) + 1e-6}

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        signs = _sharpened(measured.features, measured.predictions, fitted)
        return np.logaddexp.reduce(signs) / _SHARPNESS

    def surrogate(self, inputs: Any, prepared: State, fitted: State) -> Any:
        predictions = inputs.logits.argmax(1).cpu().numpy()
        first, second, third = _sharpened(
            self.smooth_measure(inputs, prepared), predictions, fitted
        )
        return first.logaddexp(second).logaddexp(third) / _SHARPNESS


def _rewiring(features: Any, predictions: np.ndarray, fitted: State) -> Any:
    mean, spread = like(features, fitted["mean"][predictions]), like(features, fitted["spread"])
    return ((features[:, 2:] - mean) / spread).mean(1)


def _signs(features: Any, predictions: np.ndarray, fitted: State) -> list[Any]:
    rewiring = _rewiring(features, predictions, fitted)
    expected = sum(float(c) * features[:, 0] ** power for power, c in enumerate(fitted["trend"]))
    return [rewiring, rewiring - expected, -features[:, 1]]


def _sharpened(features: Any, predictions: np.ndarray, fitted: State) -> list[Any]:
    signs = zip(
        _signs(features, predictions, fitted), fitted["centres"], fitted["scales"], strict=True
    )
    return [_SHARPNESS * (sign - float(centre)) / float(scale) for sign, centre, scale in signs]
