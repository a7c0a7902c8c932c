"""Detectors without a graph, which show what the graph adds."""

from relgraph.detectors.base import SmoothDetector, State
from relgraph.detectors.built_in import MarginSettings
from relgraph.detectors.evidence.inputs import Batch
from relgraph.detectors.statistics.arrays import Array, smallest


class Margin(MarginSettings, SmoothDetector):
    """Minus the gap between the two top logits."""

    def measure(self, inputs: Batch[Array], prepared: State) -> object:
        top = smallest(-inputs.logits, 2)
        return top[:, :1] - top[:, 1:]


class ActivationRegression(SmoothDetector):
    """Logistic regression on the activations of the graph's nodes."""

    def measure(self, inputs: Batch[Array], prepared: State) -> Array:
        return inputs.node_activations
