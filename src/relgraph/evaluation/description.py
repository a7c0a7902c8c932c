"""What the plan tells the tables, and the tables that every run writes."""

from dataclasses import dataclass
from pathlib import Path

from relgraph.attacks.harmless import HarmlessChange
from relgraph.settings import Json

TABLES = (
    "overview",
    "detection",
    "detection-by-seed",
    "evasion",
    "auroc",
    "differences",
    "attacks",
    "false-alarms",
    "adaptive",
    "certified",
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
    changes: list[HarmlessChange]
    detectors: list[str]
    adaptive: list[Json]
    series: list[list[str]]
    """The attacks that differ only in ε."""
    variant: str = ""
    """In a study."""
