"""Detectors without a graph, which show what the graph adds."""

from typing import ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.inputs import Inputs


class Margin(Detector):
    """Minus the gap between the two top logits."""

    learns_from_attacks: ClassVar[bool] = False

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return -np.diff(np.sort(inputs.logits, axis=1)[:, -2:])


class ActivationRegression(Detector):
    """Logistic regression on the activations of the graph's nodes."""

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return inputs.node_activations
