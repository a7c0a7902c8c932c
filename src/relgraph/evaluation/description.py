"""What the plan tells the tables, and the tables that every run writes."""

from dataclasses import dataclass
from pathlib import Path

from relgraph.settings import Json

TABLES = (
    "detection",
    "detection-by-seed",
    "differences",
    "attacks",
    "false-alarms",
    "adaptive",
    "degree-shifts",
    "cost",
)


Files = dict[str, list[Path]]


@dataclass(frozen=True)
class RunDescription:
    """One experiment at one seed."""

    experiment: str
    seed: int
    key: str
    """What the names of its files start with."""
    attacks: list[tuple[str, Json]]
    changes: list[str]
    detectors: list[str]
    adaptive: list[Json]
    variant: str = ""
    """In a study."""
