"""Random subspace analysis (Drenkow et al. 2022)."""

from typing import ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.distances import squared_distances
from relgraph.detectors.inputs import Inputs, Reference
from relgraph.settings import Count


class Rsa(Detector):
    """In random projections of each layer, the nearest class mean votes.

    The score is 1 − the winning class's share of all the votes.
    """

    needs: ClassVar[set[str]] = {"reference"}
    learns_from_attacks: ClassVar[bool] = False
    projections: Count = 8
    dimensions: Count = 16

    def prepare(self, reference: Reference, seed: int) -> State:
        rng, prepared = np.random.default_rng(seed), {}
        for index, layer in enumerate(reference.activations):
            projections = rng.normal(size=(self.projections, layer.shape[1], self.dimensions))
            prepared[f"{index}/projections"] = projections
            prepared[f"{index}/means"] = reference.class_means(index)[0] @ projections
        return prepared

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        votes = np.zeros((len(inputs), prepared["0/means"].shape[1]))
        for index, layer in enumerate(inputs.activations):
            subspaces = layer @ prepared[f"{index}/projections"]
            for points, means in zip(subspaces, prepared[f"{index}/means"], strict=True):
                votes[np.arange(len(votes)), squared_distances(points, means).argmin(1)] += 1
        return 1 - votes.max(1, keepdims=True) / votes.sum(1, keepdims=True)
