"""The adversarial set: the successful copies, with the counts of what was tried."""

from collections.abc import Sequence
from pathlib import Path

from relgraph.storage.header import Format
from relgraph.storage.reader import Store

ADVERSARIAL_SET = Format("adversarial-set", 1)
ADAPTIVE_SET = Format("adaptive-set", 1)
"""A row per image, with the adaptive attack's outcome beside the unaware attack's."""


def open_adversarial_set(shards: Sequence[Path]) -> Store:
    return Store(shards, ADVERSARIAL_SET)
