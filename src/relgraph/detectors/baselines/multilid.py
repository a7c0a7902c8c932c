"""multiLID (Lorenz et al. 2023)."""

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.baselines.lid import first_references, log_distances
from relgraph.detectors.built_in import MultiLidSettings
from relgraph.detectors.evidence.inputs import Examples, Inputs, Measured, Reference
from relgraph.detectors.statistics.forest import fit_forest, forest_score


class MultiLid(MultiLidSettings, Detector):
    """A random forest on −log(r_i / r_k), for each layer and each of the k nearest references."""

    def prepare(self, reference: Reference, seed: int) -> State:
        return first_references(reference, self)

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        layers = log_distances(inputs.activations, prepared, self.neighbours)
        return np.hstack([logs[:, -1:] - logs[:, :-1] for logs in layers]).astype(np.float32)

    def fit(self, examples: Examples, seed: int) -> State:
        return fit_forest(examples.features, examples.adversarial, self.trees, seed)

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return forest_score(measured.features, fitted)
