"""The built-in detectors' names and settings, apart from their code, which is slow to import."""

from collections.abc import Set
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field

from relgraph.detectors.settings import IF_POSSIBLE, ROBUST_OPINION, DetectorSettings
from relgraph.plugins import BuiltIn
from relgraph.settings import Count, Json

# ruff: noqa: RUF012


EvidenceKind = Literal[
    "views",
    "texture",
    "witness",
    "occlusion",
    "grad-cam",
    "graphs",
    "activations",
    "distances",
    "robust-witness",
]
Choices = dict[EvidenceKind, bool | Literal["if-possible"]]
_ASKED_IF_POSSIBLE: Set[EvidenceKind] = {"witness", "robust-witness", "occlusion", "grad-cam"}
_NEED_OF = {"witness": "opinion", "robust-witness": ROBUST_OPINION, "distances": "reference"}


class FusedSettings(DetectorSettings):
    usual: ClassVar[Set[EvidenceKind]] = {"views", "texture"}
    where_worthwhile: ClassVar[Set[EvidenceKind]] = {*_ASKED_IF_POSSIBLE, "graphs"}
    evidence: Choices = {}
    """Turns kinds of evidence on or off. The others are used where they earn their cost."""
    learns_from: Literal["both", "drawn", "named"] = "both"
    """The attacks that it is fitted on: drawn threats, the named `attacks`, or both."""

    @property
    def kinds(self) -> list[EvidenceKind]:
        return [k for k in get_args(EvidenceKind) if self._choice(k) is True]

    @property
    def needs(self) -> Set[str]:  # type: ignore[override]
        return {"drawn", *(_NEED_OF.get(kind, kind) for kind in self.kinds)} - {"activations"}

    @property
    def wishes(self) -> Set[str]:
        return {wish for kind in get_args(EvidenceKind) if (wish := self._wish(kind))}

    def settled(self, granted: Set[str]) -> Self:
        evidence = {k: k in self.kinds or self._wish(k) in granted for k in get_args(EvidenceKind)}
        return self.model_copy(update={"evidence": evidence})

    def _choice(self, kind: EvidenceKind) -> bool | str:
        choice = self.evidence.get(kind, kind in self.usual)
        return choice if kind in _ASKED_IF_POSSIBLE else bool(choice)

    def _wish(self, kind: EvidenceKind) -> str | None:
        if kind in self.where_worthwhile - self.evidence.keys():
            return _NEED_OF.get(kind, kind)
        return (
            _NEED_OF.get(kind, kind + IF_POSSIBLE) if self._choice(kind) == "if-possible" else None
        )

    @property
    def attacks_to_fit_on(self) -> Set[str]:
        return {"named", "drawn"} if self.learns_from == "both" else {self.learns_from}


class FusedWithoutGraphsSettings(FusedSettings):
    usual, where_worthwhile = {"views", "texture", "activations", "distances"}, set()


class StabilitySettings(DetectorSettings):
    needs, learns_from_attacks = {"graphs", "views"}, False


class OnGraphs(DetectorSettings):
    needs = {"graphs"}


class OnImportance(DetectorSettings):
    needs = {"graphs", "importance"}


class OnReference(DetectorSettings):
    needs = {"reference"}


class LidSettings(OnReference):
    neighbours: Count = 20
    reference_size: Count = 2000


class RsaSettings(OnReference):
    learns_from_attacks = False
    projections: Count = 8
    dimensions: Count = 16


class SqueezeSettings(DetectorSettings):
    needs = {"images", "model", "gpu"}


class MultiLidSettings(LidSettings):
    neighbours: Annotated[Count, Field(ge=2)] = 20
    reference_size: Count = 100
    trees: Annotated[Count, Field(le=10_000)] = 100


class WitnessSettings(DetectorSettings):
    needs, learns_from_attacks = {"images", "witness", "gpu"}, False
    usual_model: ClassVar[Json] = {"name": "cnn"}


class BeyondSettings(WitnessSettings):
    usual_model = {
        "timm": "vit_small_patch14_dinov2.lvd142m",
        "args": {"img_size": 112},
        "resize": 112,
        "head": [],
    }
    neighbours: Annotated[Count, Field(le=1000)] = 50


class MarginSettings(DetectorSettings):
    learns_from_attacks = False


_METHODS: list[tuple[str, type[DetectorSettings], str]] = [
    ("fused", FusedSettings, "fused.detector:Fused"),
    ("fused-nograph", FusedWithoutGraphsSettings, "fused.detector:FusedWithoutGraphs"),
    ("stability", StabilitySettings, "fused.stability:Stability"),
    ("lr-degree", OnGraphs, "paper.regressions:DegreeRegression"),
    ("lr-importance", OnImportance, "paper.regressions:ImportanceRegression"),
    ("lr-edges", OnGraphs, "paper.regressions:EdgeRegression"),
    ("wsr1", OnGraphs, "paper.wsr:Wsr1"),
    ("wsr2", OnGraphs, "paper.wsr:Wsr2"),
    ("lid", LidSettings, "baselines.lid:Lid"),
    ("rsa", RsaSettings, "baselines.rsa:Rsa"),
    ("mahalanobis", OnReference, "baselines.mahalanobis:Mahalanobis"),
    ("squeeze", SqueezeSettings, "baselines.squeeze:Squeeze"),
    ("multilid", MultiLidSettings, "baselines.multilid:MultiLid"),
    ("witness", WitnessSettings, "baselines.witness:Witness"),
    ("beyond", BeyondSettings, "baselines.beyond:Beyond"),
    ("margin", MarginSettings, "baselines.controls:Margin"),
    ("lr-activations", DetectorSettings, "baselines.controls:ActivationRegression"),
]
DETECTORS = {name: BuiltIn(kind, f"relgraph.detectors.{code}") for name, kind, code in _METHODS}
# A second model has to be trained or downloaded, which a user asks for by name.
DEFAULT_DETECTORS = [name for name in DETECTORS if name not in ("witness", "beyond")]
