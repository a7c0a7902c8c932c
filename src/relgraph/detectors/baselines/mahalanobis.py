"""Class-conditional Mahalanobis distances (Lee et al. 2018)."""

from relgraph.detectors.base import SmoothDetector, State
from relgraph.detectors.built_in import OnReference
from relgraph.detectors.evidence.inputs import Batch
from relgraph.detectors.examples import Reference
from relgraph.detectors.statistics.arrays import Array, library_of
from relgraph.detectors.statistics.gaussians import class_distances, fit_gaussians


class Mahalanobis(OnReference, SmoothDetector):
    """Per layer, the distance to the nearest class mean under a shared Ledoit-Wolf covariance."""

    def prepare(self, reference: Reference, seed: int) -> State:
        return fit_gaussians(reference)

    def measure(self, inputs: Batch[Array], prepared: State) -> object:
        library, layers = library_of(inputs.logits), class_distances(inputs.activations, prepared)
        return library.stack([library.amin(layer, 1) for layer in layers], 1)
