"""How a guard did on images that it was neither fitted nor calibrated on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.statistics.ranking import auroc
from relgraph.detectors.witness.networks import Witness
from relgraph.settings import Json


@dataclass(frozen=True)
class HeldBack:
    """Scores are kept, not rates, so that the summary follows a new calibration."""

    clean: np.ndarray
    labels: np.ndarray
    attacked: dict[str, np.ndarray]
    threats: dict[str, Json]
    """Each attack's method, family and ε."""
    changed: np.ndarray
    """Of harmlessly changed images that are still classified correctly."""


@dataclass(frozen=True)
class Summary:
    """What `Guard.summary` gives."""

    threats: pd.DataFrame
    """For each attack: method, family, eps, n_adversarial, auroc, and the share `caught`."""
    false_alarms: float
    """The share of clean images that is flagged."""
    false_alarms_by_class: pd.DataFrame
    """For each label: n_clean and false_alarms."""
    false_alarms_after_changes: float
    """The share flagged of harmlessly changed images that are still classified correctly."""
    evidence: list[str]
    """The kinds that the guard reads."""
    witness: str | None
    """Which one it has, in words."""

    @classmethod
    def of(
        cls, held_back: HeldBack, detector: FittedDetector, witness: Witness | None
    ) -> "Summary":
        def flagged(scores: np.ndarray) -> pd.Series:
            return pd.Series(detector.flags(scores), dtype=float)

        threats = [
            {"attack": name, **held_back.threats[name], "n_adversarial": len(scores)}
            | {"auroc": auroc(held_back.clean, scores), "caught": flagged(scores).mean()}
            for name, scores in held_back.attacked.items()
        ]
        clean = flagged(held_back.clean)
        by_class = clean.groupby(held_back.labels).agg(n_clean="size", false_alarms="mean")
        return cls(
            pd.DataFrame(threats),
            float(clean.mean()),
            by_class.rename_axis("label").reset_index(),
            float(flagged(held_back.changed).mean()),
            list(detector.detector.kinds),
            str(witness) if witness else None,
        )

    def __str__(self) -> str:
        n_clean = self.false_alarms_by_class["n_clean"].sum()
        worst = self.false_alarms_by_class.nlargest(10, "false_alarms")
        tables = (
            t.to_string(index=False, float_format="{:.3f}".format, na_rep="")
            for t in (self.threats, worst)
        )
        changed = self.false_alarms_after_changes
        return (
            f"Evidence: {', '.join(self.evidence)}.\n"
            + f"The witness is {self.witness}.\n" * bool(self.witness)
            + f"Measured on held-back images, against these attacks only:\n{next(tables)}\n\n"
            f"False alarms: {self.false_alarms:.1%} of {n_clean} clean images"
            + f", and {changed:.1%} of correct ones after a harmless change"
            * (not np.isnan(changed))
            + f". The classes with the most:\n{next(tables)}"
        )
