"""The built-in detectors' names and settings, apart from their code, which is slow to import."""

from typing import Annotated, ClassVar

from pydantic import Field

from relgraph.detectors.settings import DetectorSettings
from relgraph.plugins import BuiltIn
from relgraph.settings import Count, Json

# ruff: noqa: RUF012


class FusedSettings(DetectorSettings):
    needs = {"graphs", "views", "reference"}


class FusedWithoutGraphsSettings(DetectorSettings):
    needs = {"views", "reference"}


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


DETECTORS = {
    name: BuiltIn(settings, f"relgraph.detectors.{code}")
    for name, settings, code in [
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
}
# A second model has to be trained or downloaded, which a user asks for by name.
DEFAULT_DETECTORS = [name for name in DETECTORS if name not in ("witness", "beyond")]
WITHOUT_SURROGATE = {"multilid", "witness", "beyond"}
