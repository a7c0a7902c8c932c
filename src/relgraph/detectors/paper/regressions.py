"""Logistic regression on one statistic of the graph (Nwaigwe et al. 2023)."""

from relgraph.detectors.base import SmoothDetector, State
from relgraph.detectors.built_in import OnGraphs, OnImportance
from relgraph.detectors.evidence.inputs import Batch
from relgraph.detectors.statistics.arrays import Array


class DegreeRegression(OnGraphs, SmoothDetector):
    def measure(self, inputs: Batch[Array], prepared: State) -> Array:
        return inputs.graphs.degree


class ImportanceRegression(OnImportance, SmoothDetector):
    def measure(self, inputs: Batch[Array], prepared: State) -> Array:
        return inputs.graphs.importance


class EdgeRegression(OnGraphs, SmoothDetector):
    def measure(self, inputs: Batch[Array], prepared: State) -> object:
        return inputs.graphs.sparse_outer_edges
