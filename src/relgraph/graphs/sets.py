"""The inputs that graphs are made of: clean images, harmless changes to them, or attacked ones."""

from pathlib import Path
from typing import Any

from relgraph.attacks.harmless import Changed
from relgraph.attacks.store import clean_images, open_adversarial_set
from relgraph.data.split import Part
from relgraph.storage.tables import Table
from relgraph.storage.task import Task


def input_set(task: Task, adversarial: list[Path], change: dict[str, Any] | None) -> Table:
    if adversarial:
        return open_adversarial_set(adversarial)
    clean = clean_images(task.input("dataset"), task.input("model"))
    if change is None:
        return clean
    return Changed(clean.select(clean.read("part") == Part.TEST), task.seed, **change)


def shard_inputs(task: Task) -> Table:
    """One shard of an adversarial set, or else this shard's share of the images."""
    inputs = input_set(task, task.inputs.get("images", []), task.parameters["change"])
    return (
        inputs if "images" in task.parameters["by_shard"] else inputs.select(task.rows(len(inputs)))
    )
