"""Local intrinsic dimensionality (Ma et al. 2018)."""

from relgraph.detectors.base import SmoothDetector, State
from relgraph.detectors.built_in import LidSettings
from relgraph.detectors.evidence.inputs import Batch, Reference
from relgraph.detectors.statistics.arrays import Array, library_of, smallest, squared_distances
from relgraph.errors import UndefinedDetectorError


class Lid(LidSettings, SmoothDetector):
    """Per layer, −k / Σ log(r_i / r_k) over the k nearest reference activations."""

    def prepare(self, reference: Reference, seed: int) -> State:
        if (size := min(len(reference.labels), self.reference_size)) < self.neighbours:
            raise UndefinedDetectorError(
                f"{size} reference images for {self.neighbours} neighbours"
            )
        return {str(index): layer[:size] for index, layer in enumerate(reference.activations)}

    def measure(self, inputs: Batch[Array], prepared: State) -> object:
        library, estimates = library_of(inputs.logits), []
        for index, layer in enumerate(inputs.activations):
            nearest = smallest(squared_distances(layer, prepared[str(index)]), self.neighbours)
            logs = 0.5 * library.log(nearest + 1e-20)
            # Equally distant neighbours would give an infinite dimension.
            estimates.append(-self.neighbours / (logs - logs[:, -1:]).sum(1).clip(None, -1e-3))
        return library.stack(estimates, 1)
