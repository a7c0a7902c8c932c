"""What later stages learn from a model file without importing torch."""

from pathlib import Path

import numpy as np

from relgraph.storage.header import Format
from relgraph.storage.tables import MemoryTable, SideBySide, Table
from relgraph.storage.tensors import read_header

MODEL = Format("model", 1)


def with_model_labels(images: Table, model: Path) -> Table:
    """The same rows, with each label as the index of the model's output."""
    return relabel(images, read_header(model, MODEL)["label_of_class"])


def relabel(images: Table, label_of_class: list[int]) -> Table:
    return SideBySide(
        MemoryTable({"label": np.array(label_of_class)[images.read("label")]}), images
    )
