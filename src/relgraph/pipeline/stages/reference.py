"""The reference stage: the activations that detectors compare inputs with."""

from relgraph.data.store import Dataset
from relgraph.detectors.evidence.reference import reference_activations
from relgraph.graphs.store import ACTIVATIONS
from relgraph.pipeline.stages.labels import with_model_labels
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.task import Task
from relgraph.storage.writer import write_shard


def record_reference(task: Task[None]) -> None:
    images = with_model_labels(Dataset(task.input("dataset")).reference, task.input("model"))
    with write_shard(task.outputs["activations"], ACTIVATIONS, task.provenance) as shard:
        for batch in reference_activations(model_for(task), images):
            shard.append({name: batch.read(name) for name in batch.columns})
