"""One detector for every attack."""

from typing import Any, ClassVar

from relgraph.detectors.base import Detector, State
from relgraph.detectors.inputs import Examples, Inputs, Measured, Reference
from relgraph.detectors.mahalanobis import fit_gaussians


class Fused(Detector):
    """Stacks graph stability across views, the graph's degrees, and class-conditional distances."""

    needs: ClassVar[set[str]] = {"graphs", "views", "reference"}

    def prepare(self, reference: Reference, seed: int) -> State:
        return fit_gaussians(reference)

    def measure(self, inputs: Inputs, prepared: State) -> State:
        return {
            name: block.numpy() for name, block in self.smooth_measure(inputs, prepared).items()
        }

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        from relgraph.detectors.evidence import fused_blocks

        return fused_blocks(inputs, prepared, with_graphs="graphs" in self.needs)

    def fit(self, examples: Examples, seed: int) -> State:
        from torch import from_numpy

        from relgraph.detectors.stacking import FOLDS, fit_stack

        blocks = {name: from_numpy(block) for name, block in examples.features.items()}
        return fit_stack(
            blocks, from_numpy(examples.adversarial), from_numpy(examples.folds(FOLDS)), seed
        )

    def score(self, measured: Measured, fitted: State) -> Any:
        from torch import from_numpy

        from relgraph.detectors.stacking import stack_score

        return stack_score({n: from_numpy(b) for n, b in measured.features.items()}, fitted).numpy()

    def surrogate(self, inputs: Any, prepared: State, fitted: State) -> Any:
        from relgraph.detectors.stacking import stack_score

        return stack_score(self.smooth_measure(inputs, prepared), fitted)


class FusedWithoutGraphs(Fused):
    """The control: the same learner and views, with no feature of the graph."""

    needs: ClassVar[set[str]] = {"views", "reference"}
