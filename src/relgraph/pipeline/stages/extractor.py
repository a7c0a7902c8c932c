"""A job's `EvidenceExtractor`."""

from collections.abc import Collection, Sequence

from relgraph.data.store import Dataset
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.witness.store import read_witness
from relgraph.graphs.settings import GraphSettings
from relgraph.models.networks import Classifier
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import device_of
from relgraph.views.settings import View


def extractor_for(
    task: Task[object],
    model: Classifier,
    needs: Collection[str],
    graph: GraphSettings,
    views: Sequence[View],
    key: bytes,
) -> EvidenceExtractor:
    witness = read_witness(task.input("witness"), device_of(model)) if "opinion" in needs else None
    extractor = EvidenceExtractor(model, needs, graph, views, key, witness)
    return extractor.for_images_of(Dataset(task.input("dataset")).shape)
