"""Class-conditional Mahalanobis distances (Lee et al. 2018)."""

from collections.abc import Sequence

import numpy as np
import scipy

from relgraph.detectors.base import SmoothDetector, State
from relgraph.detectors.built_in import OnReference
from relgraph.detectors.evidence.inputs import Batch, Reference
from relgraph.detectors.statistics.arrays import Array, library_of, like, squared_distances
from relgraph.storage.tensors import Arrays


class Mahalanobis(OnReference, SmoothDetector):
    """Per layer, the distance to the nearest class mean under a shared Ledoit-Wolf covariance."""

    def prepare(self, reference: Reference, seed: int) -> State:
        return fit_gaussians(reference)

    def measure(self, inputs: Batch[Array], prepared: State) -> object:
        library, layers = library_of(inputs.logits), class_distances(inputs.activations, prepared)
        return library.stack([library.amin(layer, 1) for layer in layers], 1)


def fit_gaussians(reference: Reference) -> Arrays:
    from sklearn.covariance import ledoit_wolf  # takes a second, which a scan is spared

    prepared = {"classes": np.unique(reference.labels)}
    for index, layer in enumerate(reference.activations):
        means, rows = reference.class_means(index)
        covariance = ledoit_wolf(layer - means[rows], assume_centered=True)[0]
        # With one image in each class the residuals are all zero.
        covariance[np.diag_indices_from(covariance)] += 1e-8 * layer.var(0).mean() + 1e-20
        whitening = scipy.linalg.solve_triangular(
            scipy.linalg.cholesky(covariance), np.eye(len(covariance))
        )
        centre = means.mean(0)
        prepared[f"{index}/centre"] = centre.astype(np.float32)
        # In the order that it has once saved, since the order changes a product's rounding.
        prepared[f"{index}/whitening"] = whitening.astype(np.float32, order="C")
        prepared[f"{index}/means"] = ((means - centre) @ whitening).astype(np.float32)
    return prepared


def class_distances(activations: Sequence[Array], prepared: Arrays) -> list[Array]:
    """For each layer, (inputs × the reference's classes)."""
    distances = []
    for index, layer in enumerate(activations):
        centre, whitening = (like(layer, prepared[f"{index}/{n}"]) for n in ("centre", "whitening"))
        squares = squared_distances((layer - centre) @ whitening, prepared[f"{index}/means"])
        distances.append((squares + 1e-12) ** 0.5)
    return distances
