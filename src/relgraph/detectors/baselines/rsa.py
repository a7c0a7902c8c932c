"""Random subspace analysis (Drenkow et al. 2022)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.built_in import RsaSettings
from relgraph.detectors.evidence.inputs import Batch, Inputs, Reference
from relgraph.detectors.statistics.arrays import Array, like, squared_distances

if TYPE_CHECKING:
    from torch import Tensor


class Rsa(RsaSettings, Detector):
    """In random projections of each layer, the nearest class mean votes.

    The score is 1 − the winning class's share of all the votes.
    """

    def prepare(self, reference: Reference, seed: int) -> State:
        rng, prepared = np.random.default_rng(seed), {"classes": np.unique(reference.labels)}
        for index, layer in enumerate(reference.activations):
            projections = rng.normal(size=(self.projections, layer.shape[1], self.dimensions))
            prepared[f"{index}/projections"] = projections
            prepared[f"{index}/means"] = reference.class_means(index)[0] @ projections
        return prepared

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        votes = np.zeros((len(inputs), prepared["0/means"].shape[1]))
        for squares in _distances_by_subspace(inputs, prepared):
            votes[np.arange(len(votes)), squares.argmin(1)] += 1
        return np.asarray(1 - votes.max(1, keepdims=True) / votes.sum(1, keepdims=True))

    def surrogate(self, inputs: "Batch[Tensor]", prepared: State, fitted: State) -> "Tensor":
        """Soft votes against the predicted class, which is the one that an attacker needs."""
        predicted = inputs.logits.argmax(1, keepdim=True)
        classes = predicted.new_tensor(prepared["classes"])
        votes = sum(
            (-2 * (s + 1e-12).log()).softmax(1) for s in _distances_by_subspace(inputs, prepared)
        )
        return ((classes != predicted) * votes).sum(1)


def _distances_by_subspace(inputs: Batch[Array], prepared: State) -> Iterator[Array]:
    for index, layer in enumerate(inputs.activations):
        subspaces = layer @ like(layer, prepared[f"{index}/projections"])
        yield from map(squared_distances, subspaces, prepared[f"{index}/means"])
