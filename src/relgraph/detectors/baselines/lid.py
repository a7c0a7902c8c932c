"""Local intrinsic dimensionality (Ma et al. 2018)."""

from collections.abc import Iterator, Sequence

from relgraph.detectors.base import SmoothDetector, State
from relgraph.detectors.built_in import LidSettings
from relgraph.detectors.evidence.inputs import Batch, Reference
from relgraph.detectors.statistics.arrays import Array, library_of, smallest, squared_distances
from relgraph.errors import UndefinedDetectorError


class Lid(LidSettings, SmoothDetector):
    """Per layer, −k / Σ log(r_i / r_k) over the k nearest reference activations."""

    def prepare(self, reference: Reference, seed: int) -> State:
        return first_references(reference, self)

    def measure(self, inputs: Batch[Array], prepared: State) -> object:
        layers = log_distances(inputs.activations, prepared, self.neighbours)
        # Equally distant neighbours would give an infinite dimension.
        sums = [(logs - logs[:, -1:]).sum(1).clip(None, -1e-3) for logs in layers]
        return -self.neighbours / library_of(inputs.logits).stack(sums, 1)


def first_references(reference: Reference, settings: LidSettings) -> State:
    if (size := min(len(reference.labels), settings.reference_size)) < settings.neighbours:
        raise UndefinedDetectorError(
            f"{size} reference images for {settings.neighbours} neighbours"
        )
    return {str(index): layer[:size] for index, layer in enumerate(reference.activations)}


def log_distances(layers: Sequence[Array], references: State, count: int) -> Iterator[Array]:
    """To the nearest references, in ascending order."""
    for index, layer in enumerate(layers):
        nearest = smallest(squared_distances(layer, references[str(index)]), count)
        yield 0.5 * library_of(layer).log(nearest + 1e-20)
