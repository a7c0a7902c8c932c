"""The choices of attacks that each detector is fitted on."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from relgraph.detectors.evidence.sets import DRAWN_FAMILIES
from relgraph.detectors.settings import DetectorSettings
from relgraph.storage.tensors import Arrays


class FittedOn(StrEnum):
    """Which attacks a fit has seen, from the point of view of the tested one."""

    SAME = "same"
    ALL = "all"
    OTHERS = "others"
    OTHER_FAMILIES = "other-families"
    CLEAN = "clean"


DEPLOYABLE = FittedOn.ALL, FittedOn.CLEAN
"""Where one fit serves against every attack."""


@dataclass
class FitRecord:
    attacks: list[str]
    uses: list[tuple[FittedOn, str]]
    """The rows of the tables that it serves, each with its tested attack."""
    note: str = ""
    state: Arrays = field(default_factory=dict)
    scores: Arrays = field(default_factory=dict)
    """Of the calibration images, and of each set's test part. Empty for an undefined fit."""

    @property
    def is_deployable(self) -> bool:
        return any(fitted_on in DEPLOYABLE for fitted_on, _ in self.uses)


def fitting_sets(families: Mapping[str, str], detector: DetectorSettings) -> list[FitRecord]:
    """Each distinct choice of attacks that the protocol fits on, given each named one's family."""
    sources = detector.attacks_to_fit_on
    pool = dict(families if "named" in sources else {})
    pool |= DRAWN_FAMILIES if "drawn" in sources else {}
    attacks = sorted(pool)
    uses: dict[tuple[str, ...], list[tuple[FittedOn, str]]] = defaultdict(list)
    for tested in sorted(families):
        if detector.learns_from_attacks:
            uses[tuple(attacks)].append((FittedOn.ALL, tested))
            if tested in pool:
                uses[tested,].append((FittedOn.SAME, tested))
            if others := tuple(name for name in attacks if name != tested):
                uses[others].append((FittedOn.OTHERS, tested))
            if strangers := tuple(name for name in attacks if pool[name] != families[tested]):
                uses[strangers].append((FittedOn.OTHER_FAMILIES, tested))
        else:
            uses[()].append((FittedOn.CLEAN, tested))
    return [FitRecord(list(names), rows) for names, rows in uses.items()]
