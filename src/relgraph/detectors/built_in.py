"""The built-in detectors' names and settings, apart from their code, which is slow to import."""

from relgraph.detectors.settings import DetectorSettings
from relgraph.plugins import BuiltIn
from relgraph.settings import Count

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
        ("margin", MarginSettings, "baselines.controls:Margin"),
        ("lr-activations", DetectorSettings, "baselines.controls:ActivationRegression"),
    ]
}
