"""The stored statistics of views, and the key that their randomness comes from."""

from pathlib import Path

import numpy as np

from relgraph.storage.header import Format
from relgraph.storage.task import Task
from relgraph.storage.tensors import read_tensors, write_tensors

VIEWS = Format("views", 1)
KEY = Format("view-key", 1, is_private=True)
KEY_BYTES = 32


def draw_key(task: Task) -> None:
    """A benchmark's key follows from its seed, so it is no secret."""
    key = np.frombuffer(np.random.default_rng(task.seed).bytes(KEY_BYTES), np.uint8)
    write_tensors(task.outputs["key"], KEY, task.provenance, {"key": key})


def read_key(path: Path) -> bytes:
    return read_tensors(path, KEY)[1]["key"].tobytes()
