"""The key of a benchmark's views. It follows from the seed, and so is no secret."""

import numpy as np

from relgraph.pipeline.stages.task import Task
from relgraph.storage.tensors import write_tensors
from relgraph.views.store import KEY, KEY_BYTES


def draw_key(task: Task[None]) -> None:
    key = np.frombuffer(np.random.default_rng(task.seed).bytes(KEY_BYTES), np.uint8)
    write_tensors(task.outputs["key"], KEY, task.provenance, {"key": key})
