"""multiLID (Lorenz et al. 2023)."""

import numpy as np
from torch import nn

from relgraph.detectors.base import Detector, State
from relgraph.detectors.built_in import MultiLidSettings
from relgraph.detectors.evidence.inputs import Examples, Inputs, Measured, Reference
from relgraph.detectors.statistics.arrays import smallest, squared_distances
from relgraph.detectors.statistics.forest import fit_forest, forest_score
from relgraph.errors import UndefinedDetectorError
from relgraph.graphs.collection import layer_activations
from relgraph.graphs.tracing.activations import ActivationRecorder, unpooled
from relgraph.storage.tables import MemoryTable


class MultiLid(MultiLidSettings, Detector):
    """A random forest on −log(r_i / r_k), for each layer and each of the k nearest references."""

    def prepare(self, reference: Reference, seed: int) -> State:
        if (size := min(len(reference.labels), self.reference_size)) < self.neighbours:
            raise UndefinedDetectorError(
                f"{size} reference images for {self.neighbours} neighbours"
            )
        inputs = Inputs(reference.first(size), self.needs)
        return {
            str(at): layer for at, layer in enumerate(feature_maps(inputs.model, inputs.images))
        }

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        layers = enumerate(feature_maps(inputs.model, inputs.images))
        squares = (squared_distances(layer, prepared[str(at)]) for at, layer in layers)
        return np.hstack([growth_rates(smallest(each, self.neighbours)) for each in squares])

    def fit(self, examples: Examples, seed: int) -> State:
        return fit_forest(examples.features, examples.adversarial, self.trees, seed)

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return forest_score(measured.features, fitted)


def feature_maps(model: nn.Module, images: np.ndarray) -> list[np.ndarray]:
    return layer_activations(MemoryTable(ActivationRecorder(model, unpooled)(images)))


def growth_rates(nearest_squares: np.ndarray) -> np.ndarray:
    logs = 0.5 * np.log(nearest_squares + 1e-20)
    return np.asarray(logs[:, -1:] - logs[:, :-1], np.float32)
