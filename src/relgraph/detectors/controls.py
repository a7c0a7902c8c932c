"""Detectors without a graph, which show what the graph adds."""

from typing import Any, ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.inputs import Inputs


class Margin(Detector):
    """Minus the gap between the two top logits."""

    learns_from_attacks: ClassVar[bool] = False

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return -np.diff(np.sort(inputs.logits, axis=1)[:, -2:])

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        return inputs.logits.topk(2).values.diff()


class ActivationRegression(Detector):
    """Logistic regression on the activations of the graph's nodes."""

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return inputs.node_activations

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        return inputs.node_activations
