"""The images that everything after the model starts from."""

from relgraph.data.store import Dataset
from relgraph.models.header import with_model_labels
from relgraph.pipeline.stages.task import Task
from relgraph.storage.tables import Table


def clean_images(task: Task[object]) -> Table:
    """The held-out images, labelled with the model's output indices."""
    return with_model_labels(Dataset(task.input("dataset")).held_out, task.input("model"))
