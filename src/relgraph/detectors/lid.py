"""Local intrinsic dimensionality (Ma et al. 2018)."""

from typing import Any, ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.distances import squared_distances
from relgraph.detectors.inputs import Inputs, Reference
from relgraph.errors import UndefinedDetectorError
from relgraph.settings import Count


class Lid(Detector):
    """Per layer, −k / Σ log(r_i / r_k) over the k nearest reference activations."""

    needs: ClassVar[set[str]] = {"reference"}
    neighbours: Count = 20
    reference_size: Count = 2000

    def prepare(self, reference: Reference, seed: int) -> State:
        if (size := min(len(reference.labels), self.reference_size)) < self.neighbours:
            raise UndefinedDetectorError(
                f"{size} reference images for {self.neighbours} neighbours"
            )
        return {str(index): layer[:size] for index, layer in enumerate(reference.activations)}

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        layers = enumerate(inputs.activations)
        return np.column_stack([self._estimate(layer, prepared[str(i)]) for i, layer in layers])

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        import torch

        estimates = []
        for index, layer in enumerate(inputs.activations):
            squares = squared_distances(layer, prepared[str(index)])
            logs = 0.5 * (squares.topk(self.neighbours, largest=False).values + 1e-20).log()
            estimates.append(-self.neighbours / (logs - logs[:, -1:]).sum(1).clamp_max(-1e-3))
        return torch.stack(estimates, 1)

    def _estimate(self, points: np.ndarray, reference: np.ndarray) -> np.ndarray:
        k = self.neighbours
        nearest = np.partition(squared_distances(points, reference), k - 1, axis=1)[:, :k]
        logs = 0.5 * np.log(nearest + 1e-20)
        # Equally distant neighbours would give an infinite dimension.
        return -k / np.minimum((logs - logs[:, -1:]).sum(1), -1e-3)
