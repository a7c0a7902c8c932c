"""Logistic regression on one statistic of the graph (Nwaigwe et al. 2023)."""

from typing import Any, ClassVar

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.inputs import Inputs


class DegreeRegression(Detector):
    needs: ClassVar[set[str]] = {"graphs"}

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return inputs.graphs.degree

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        return inputs.graphs.degree


class ImportanceRegression(Detector):
    needs: ClassVar[set[str]] = {"graphs", "importance"}

    def measure(self, inputs: Inputs, prepared: State) -> np.ndarray:
        return inputs.graphs.importance

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        return inputs.graphs.importance


class EdgeRegression(Detector):
    needs: ClassVar[set[str]] = {"graphs"}

    def measure(self, inputs: Inputs, prepared: State) -> Any:
        return inputs.graphs.sparse_outer_edges

    def smooth_measure(self, inputs: Any, prepared: State) -> Any:
        return inputs.graphs.outer_edges
