"""From images to scores, with no store in between: what a guard runs, and an attacker faces."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from relgraph.detectors.base import Detector, State
from relgraph.detectors.conformal import p_values
from relgraph.detectors.running import Prepared
from relgraph.detectors.store import DETECTOR, SCORES, create_detector
from relgraph.errors import UndefinedDetectorError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.layout import Layout
from relgraph.models.store import model_for
from relgraph.storage.tables import Beside, MemoryTable, Table
from relgraph.storage.task import Task
from relgraph.storage.tensors import read_tensors, under_prefix
from relgraph.views.measuring import compare_views
from relgraph.views.settings import View


@dataclass(frozen=True)
class Analyser:
    """Computes in memory the columns that the pipeline's stages store."""

    extractor: GraphExtractor
    views: list[View]
    key: bytes

    def __call__(self, images: Tensor, detector: Detector) -> Table:
        has_edges = "graphs" in detector.needs
        graphs = self.extractor.extract(images, edges=has_edges, layers=True, nodes=True)
        columns = {"image": images.cpu().numpy()} if "images" in detector.needs else {}
        if "views" in detector.needs:
            columns |= compare_views(self.extractor, images, graphs, self.views, self.key)
        return Beside(graphs.table, MemoryTable(columns)) if columns else graphs.table


@dataclass(frozen=True)
class Screen:
    analyser: Analyser
    prepared: Prepared
    fitted: State
    calibration: np.ndarray

    def score(self, images: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each image's prediction and score."""
        parts = []
        for batch in images.split(self.analyser.extractor.batch_size(images.shape[1:])):
            measured = self.prepared.measure(self.analyser(batch, self.prepared.detector))
            parts.append((measured.predictions, self.prepared.score(measured, self.fitted)))
        predictions, scores = map(np.concatenate, zip(*parts, strict=True))
        return predictions, scores

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        return p_values(self.calibration, scores)


def stored_screen(task: Task, key: bytes) -> Screen:
    """The pipeline's fit of a detector on all attacks, which is always its first."""
    header, arrays = read_tensors(task.input("detector"), DETECTOR)
    scores = under_prefix("0", read_tensors(task.input("scores"), SCORES)[1])
    if not scores:
        raise UndefinedDetectorError(header["fits"][0]["note"])
    model, layout = model_for(task), Layout.from_dict(header["layout"])
    views = [View(**view) for view in task.parameters["views"]]
    analyser = Analyser(GraphExtractor(model, **task.parameters["graph"]), views, key)
    detector = create_detector(header["parameters"])
    prepared = Prepared(detector, under_prefix("prepared", arrays), layout, model)
    return Screen(analyser, prepared, under_prefix("fit-0", arrays), scores["calibration"])
