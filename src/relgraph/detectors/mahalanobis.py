"""Class-conditional Mahalanobis distances (Lee et al. 2018)."""

from typing import Any, ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.distances import like, squared_distances
from relgraph.detectors.inputs import Inputs, Reference


class Mahalanobis(Detector):
    """Per layer, the distance to the nearest class mean under a shared Ledoit-Wolf covariance."""

    needs: ClassVar[set[str]] = {"reference"}

    def prepare(self, reference: Reference, seed: int) -> State:
        return fit_gaussians(reference)

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        layers = class_distances(inputs.activations, prepared)
        return np.column_stack([layer.min(1) for layer in layers])

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        import torch

        layers = class_distances(inputs.activations, prepared)
        return torch.stack([layer.amin(1) for layer in layers], 1)


def fit_gaussians(reference: Reference) -> State:
    from scipy.linalg import cholesky, solve_triangular
    from sklearn.covariance import ledoit_wolf

    prepared = {"classes": np.unique(reference.labels)}
    for index, layer in enumerate(reference.activations):
        means, rows = reference.class_means(index)
        covariance = ledoit_wolf(layer - means[rows], assume_centered=True)[0]
        # With one image in each class the residuals are all zero.
        covariance[np.diag_indices_from(covariance)] += 1e-8 * layer.var(0).mean() + 1e-20
        whitening = solve_triangular(cholesky(covariance), np.eye(len(covariance)))
        centre = means.mean(0)
        prepared[f"{index}/centre"] = centre.astype(np.float32)
        # In the order that it has once saved, since the order changes a product's rounding.
        prepared[f"{index}/whitening"] = whitening.astype(np.float32, order="C")
        prepared[f"{index}/means"] = ((means - centre) @ whitening).astype(np.float32)
    return prepared


def class_distances(activations: list[Any], prepared: State) -> list[Any]:
    """For each layer, (inputs × the reference's classes)."""
    distances = []
    for index, layer in enumerate(activations):
        centre, whitening = (like(layer, prepared[f"{index}/{n}"]) for n in ("centre", "whitening"))
        squares = squared_distances((layer - centre) @ whitening, prepared[f"{index}/means"])
        distances.append((squares + 1e-12) ** 0.5)
    return distances
