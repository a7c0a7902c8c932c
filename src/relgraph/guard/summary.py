"""How a guard does on images that it was neither fitted nor calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.statistics import shares
from relgraph.detectors.statistics.ranking import auroc
from relgraph.guard.explanation.wording import class_name
from relgraph.guard.records import UNKNOWN, HeldBack
from relgraph.settings import Json

_FEWEST_TO_RANK, _MOST_NAMED = 10, 5
_THREATS = "attack", "method", "family", "eps", "n_adversarial", "auroc", "caught", "n_tried"
_EVASION = "evasion", "evasion_low", "evasion_high"


@dataclass(frozen=True)
class Summary:
    """What `Guard.summary` and `Guard.evaluate` give. Intervals are Clopper and Pearson's 95%."""

    threats: pd.DataFrame
    """For each attack: method, family, eps, n_adversarial, auroc, the share `caught`, n_tried,
    evasion, evasion_low and evasion_high."""
    false_alarms: float
    """The share of clean images that is flagged."""
    false_alarms_interval: tuple[float, float]
    """Its interval."""
    false_alarms_among_correct: float
    """The share flagged of those that are classified correctly. NaN without labels."""
    false_alarms_by_class: pd.DataFrame
    """For each label: n_clean and false_alarms. Without labels, predictions stand in for them."""
    false_alarms_after_changes: float
    """The share flagged of harmlessly changed images that are still classified correctly."""
    accuracy: float
    """The model's, on the clean images. NaN without labels."""
    accuracy_interval: tuple[float, float]
    """Its interval."""
    has_labels: bool
    """Where it is False, the model's own predictions were taken for the truth."""
    missing_classes: list[int]
    """The model's outputs that had no image."""
    class_names: list[str] | None
    """Of all the model's outputs, where they are known."""
    evidence: list[str]
    """The kinds that the guard reads."""
    witness: str | None
    """Which one it has, in words."""
    robust_witness: str | None
    """Likewise, with its share of the false alarms."""
    certified: float
    """The share of correct images that `Guard.certify` proves safe. NaN if not measured."""

    @classmethod
    def of(
        cls,
        held_back: HeldBack,
        detector: FittedDetector,
        extractor: EvidenceExtractor,
        n_classes: int,
        class_names: list[str] | None,
    ) -> "Summary":
        clean, flagged = held_back.clean, detector.flags(held_back.clean.scores)
        threats = [
            {"attack": name, "n_adversarial": len(scores), "auroc": auroc(clean.scores, scores)}
            | _caught(detector.flags(scores), held_back.threats[name])
            for name, scores in held_back.attacked.items()
        ]
        has_labels = bool((clean.labels != UNKNOWN).all())
        by_class = pd.Series(flagged).groupby(clean.truth).agg(n_clean="size", false_alarms="mean")
        is_correct = np.empty(0, bool) if clean.is_correct is None else clean.is_correct
        present = clean.truth if held_back.classes is None else held_back.classes
        robust = str(extractor.robust_witness) if extractor.robust_witness else None
        return cls(
            pd.DataFrame(threats, columns=[*_THREATS, *_EVASION]),
            shares.share(flagged),
            shares.interval(flagged.sum(), len(flagged)),
            shares.share(flagged[np.flatnonzero(is_correct)]),
            by_class.rename_axis("label").reset_index(),
            shares.share(detector.flags(held_back.changed)),
            shares.share(is_correct),
            shares.interval(is_correct.sum(), len(is_correct)),
            has_labels,
            np.setdiff1d(np.arange(n_classes), present).tolist(),
            class_names,
            list(detector.detector.kinds),
            str(extractor.witness) if extractor.witness else None,
            robust and f"{robust}, with {detector.state['veto/share']:.0%} of the false alarms",
            np.nan if held_back.proven is None else shares.share(detector.flags(held_back.proven)),
        )

    @property
    def evasion(self) -> float:
        """The highest of any one attack: the share of its images that end wrong and unflagged."""
        return float(self.threats["evasion"].max())

    def __str__(self) -> str:
        n_clean = self.false_alarms_by_class["n_clean"].sum()
        lines = [f"Evidence: {', '.join(self.evidence)}."]
        lines += [f"The witness is {self.witness}."] * bool(self.witness)
        lines += [f"The robust witness is {self.robust_witness}."] * bool(self.robust_witness)
        if not np.isnan(self.certified):
            lines.append(f"Certified against any attack within that ε: {self.certified:.1%}.")
        if not self.has_labels:
            lines.append("There are no labels, so the model's own predictions count as correct.")
        elif not np.isnan(self.accuracy):
            lines.append(f"Accuracy: {_with(self.accuracy, *self.accuracy_interval)}.")
        rate = _with(self.false_alarms, *self.false_alarms_interval)
        others = {
            "of correct ones": self.false_alarms_among_correct,
            "of correct ones after a harmless change": self.false_alarms_after_changes,
        }
        rest = [f"{share:.1%} {what}" for what, share in others.items() if not np.isnan(share)]
        lines.append(f"False alarms: {', '.join([f'{rate} of {n_clean} clean images', *rest])}.")
        lines += self._of_classes()
        if len(self.threats):
            lines += ["Measured against these attacks only:", self._table()]
        return "\n".join([*lines, "In brackets are 95% intervals."])

    def _of_classes(self) -> list[str]:
        by_class, lines = self.false_alarms_by_class, []
        ranked = by_class[(by_class["n_clean"] >= _FEWEST_TO_RANK) & (by_class["false_alarms"] > 0)]
        if len(worst := ranked.nlargest(_MOST_NAMED, "false_alarms")):
            described = (
                f"{self._named([label])} ({round(share * count)} of {count})"
                for label, count, share in worst.itertuples(index=False)
            )
            lines.append(f"The classes with the most: {', '.join(described)}.")
        if missing := self.missing_classes:
            named = self._named(missing[:_MOST_NAMED]) + ", ..." * (len(missing) > _MOST_NAMED)
            lines.append(f"Classes without images ({len(missing)}): {named}")
        return lines

    def _named(self, classes: Sequence[int]) -> str:
        return ", ".join(class_name(self.class_names, at) for at in classes)

    def _table(self) -> str:
        evasion = [_with(*row) for row in self.threats[list(_EVASION)].itertuples(index=False)]
        shown = self.threats[["attack", "eps", "n_tried", "n_adversarial", "auroc", "caught"]]
        table = shown.astype({"eps": float, "n_tried": "Int64"}).assign(evasion=evasion)
        return str(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))


def _caught(flagged: np.ndarray, threat: Json) -> Json:
    n_tried, n_evading = threat.get("n_tried"), (~flagged).sum()
    evasion = n_evading / n_tried if n_tried else np.nan, *shares.interval(n_evading, n_tried or 0)
    return threat | {"caught": shares.share(flagged)} | dict(zip(_EVASION, evasion, strict=True))


def _with(share: float, low: float, high: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%} ({100 * low:.1f}–{100 * high:.1f})"
