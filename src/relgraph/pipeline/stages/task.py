"""What a job is told: which artifact to make, from which files, and where to put it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

from relgraph.settings import Json

P = TypeVar("P", covariant=True)


def as_json(content: object) -> str:
    """Equal content gives equal text."""

    def plain(value: object) -> object:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        return vars(value) if is_dataclass(value) else str(value)

    return json.dumps(content, sort_keys=True, default=plain)


@dataclass(frozen=True)
class Task(Generic[P]):
    parameters: P
    seed: int
    digest: str
    inputs: dict[str, list[Path]]
    outputs: dict[str, Path]
    shard: tuple[int, int] = (0, 1)
    """This shard's index, and the number of shards."""
    by_shard: Sequence[str] = ()
    """The inputs of which it has been given only its own shard."""
    locations: dict[str, str] = field(default_factory=dict)
    """Where the user's files lie. The digest covers their content instead."""
    device: str = "cpu"

    @property
    def provenance(self) -> Json:
        return {
            "parameters": json.loads(as_json(self.parameters)),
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
