"""multiLID (Lorenz et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.baselines.lid import first_references, log_distances
from relgraph.detectors.built_in import MultiLidSettings
from relgraph.detectors.evidence.inputs import Batch, Examples, Inputs, Measured, Reference
from relgraph.detectors.statistics.arrays import Array, library_of
from relgraph.detectors.statistics.forest import fit_forest, forest_score, forest_slopes

if TYPE_CHECKING:
    from torch import Tensor


class MultiLid(MultiLidSettings, Detector):
    """A random forest on −log(r_i / r_k), for each layer and each of the k nearest references."""

    def prepare(self, reference: Reference, seed: int) -> State:
        return first_references(reference, self)

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return self._log_ratios(inputs, prepared).astype(np.float32)

    def _log_ratios(self, inputs: Batch[Array], prepared: State) -> Array:
        layers = log_distances(inputs.activations, prepared, self.neighbours)
        ratios: Array = library_of(inputs.logits).hstack(
            [logs[:, -1:] - logs[:, :-1] for logs in layers]
        )
        return ratios

    def fit(self, examples: Examples, seed: int) -> State:
        return fit_forest(examples.features, examples.adversarial, self.trees, seed)

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return forest_score(measured.features, fitted)

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        values = (features := self._log_ratios(inputs, prepared)).detach().cpu().numpy()
        scores, slopes = (
            features.new_tensor(f(values, fitted)) for f in (forest_score, forest_slopes)
        )
        return scores + ((features - features.detach()) * slopes).sum(1)
