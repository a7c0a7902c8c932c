"""The adversarial set: the successful copies, with the counts of what was tried."""

from collections.abc import Sequence
from pathlib import Path

from relgraph.storage.header import Format
from relgraph.storage.reader import Store

ADVERSARIAL_SET = Format("adversarial-set", 1)


def open_adversarial_set(shards: Sequence[Path]) -> Store:
    return Store(shards, ADVERSARIAL_SET)
