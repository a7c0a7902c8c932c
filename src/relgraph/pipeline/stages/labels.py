"""A dataset's images, labelled with the model's output indices."""

from pathlib import Path

import numpy as np

from relgraph.data.store import Dataset
from relgraph.models.settings import MODEL
from relgraph.pipeline.stages.task import Task
from relgraph.storage.tables import MemoryTable, SideBySide, Table
from relgraph.storage.tensors import read_header


def clean_images(task: Task[object]) -> Table:
    """The held-out ones."""
    return with_model_labels(Dataset(task.input("dataset")).held_out, task.input("model"))


def with_model_labels(images: Table, model: Path) -> Table:
    """The same rows, with each label as the index of the model's output."""
    return relabel(images, read_header(model, MODEL)["label_of_class"])


def relabel(images: Table, label_of_class: list[int]) -> Table:
    return SideBySide(
        MemoryTable({"label": np.array(label_of_class)[images.read("label")]}), images
    )
