"""What a job is told: which artifact to make, from which files, and where to put it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Task:
    parameters: dict[str, Any]
    seed: int
    digest: str
    inputs: dict[str, list[Path]]
    outputs: dict[str, Path]
    shard: tuple[int, int] = (0, 1)
    """This shard's index, and the number of shards."""
    locations: dict[str, str] = field(default_factory=dict)
    """Where the user's files lie. The digest covers their content instead."""
    device: str = "cpu"

    @property
    def provenance(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            "seed": self.seed,
            "digest": self.digest,
            "shard": list(self.shard),
        }

    def input(self, name: str) -> Path:
        (path,) = self.inputs[name]
        return path

    def rows(self, total: int) -> slice:
        """This shard's even share of `total` rows."""
        index, count = self.shard
        return slice(total * index // count, total * (index + 1) // count)
