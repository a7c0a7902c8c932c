"""The adversarial set: the successful copies, with the counts of what was tried."""

from collections.abc import Sequence
from pathlib import Path

from relgraph.data.store import Dataset
from relgraph.models.header import with_model_labels
from relgraph.storage.header import Format
from relgraph.storage.reader import Store
from relgraph.storage.tables import Table

ADVERSARIAL_SET = Format("adversarial-set", 1)


def open_adversarial_set(shards: Sequence[Path]) -> Store:
    return Store(shards, ADVERSARIAL_SET)


def clean_images(dataset: Path, model: Path) -> Table:
    """The held-out images, labelled with the model's output indices."""
    return with_model_labels(Dataset(dataset).held_out, model)
