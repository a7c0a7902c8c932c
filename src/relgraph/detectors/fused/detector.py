"""One detector for every attack."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor, as_tensor

from relgraph.detectors.base import Detector, State
from relgraph.detectors.baselines.mahalanobis import fit_gaussians
from relgraph.detectors.built_in import FusedSettings, FusedWithoutGraphsSettings
from relgraph.detectors.evidence.inputs import Batch, Examples, Measured, Reference
from relgraph.detectors.fused.features import CHANGES, SUMMARY, AnyBatch, fused_blocks
from relgraph.detectors.fused.stacking import FOLDS, Blocks, fit_stack, stack_score


class FusedWithoutGraphs(FusedWithoutGraphsSettings, Detector):
    """Stacks how activations move across views, and their distances to each class."""

    def prepare(self, reference: Reference, seed: int) -> State:
        return fit_gaussians(reference)

    def measure(self, inputs: AnyBatch, prepared: State) -> dict[str, Tensor]:
        return fused_blocks(inputs, prepared, with_graphs="graphs" in self.needs)

    def fit(self, examples: Examples, seed: int) -> State:
        adversarial, folds = map(as_tensor, (examples.adversarial, examples.folds(FOLDS)))
        return fit_stack(*_levels(examples.features), adversarial, folds, seed)

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        return stack_score(*_levels(measured.features), fitted).numpy()

    def surrogate(self, inputs: Batch[Tensor], prepared: State, fitted: State) -> Tensor:
        return stack_score(*_levels(self.measure(inputs, prepared)), fitted)


class Fused(FusedSettings, FusedWithoutGraphs):
    """The same, with the graph's degrees, and how they and its edges move across views."""


def _levels(blocks: Mapping[str, np.ndarray | Tensor]) -> tuple[Tensor, Blocks]:
    """The summary, and the wide blocks in the order that stored fits have."""

    def wide() -> Blocks:
        for name in sorted(blocks.keys() - {SUMMARY}):
            yield name, as_tensor(blocks[name])
            if name in CHANGES:  # whose size tells as much as their direction
                yield f"{name}-size", as_tensor(blocks[name]).abs()

    return as_tensor(blocks[SUMMARY]), wide()
