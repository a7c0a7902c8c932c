"""The stored statistics of views, and the key that their randomness comes from."""

from pathlib import Path

from relgraph.storage.header import Format
from relgraph.storage.tensors import read_tensors

VIEWS = Format("views", 1)
KEY = Format("view-key", 1, is_private=True)
KEY_BYTES = 32


def read_key(path: Path) -> bytes:
    return read_tensors(path, KEY)[1]["key"].tobytes()
