"""Each stage's parameters: the plan fills them in, and the job gets them back validated.

Digests cover their values and not this file, so it holds declarations and no behaviour.
"""

from dataclasses import dataclass

from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.harmless import HarmlessChange
from relgraph.data.split import Part
from relgraph.detectors.evidence.sets import Role
from relgraph.detectors.robust.settings import RobustSettings
from relgraph.evaluation.description import RunDescription
from relgraph.graphs.settings import GraphSettings
from relgraph.settings import Json
from relgraph.views.settings import View


@dataclass(frozen=True)
class PrepareDataset:
    dataset: Json
    """`DatasetSettings` without the path, which is among the task's locations."""
    trains: bool
    content: str | None = None
    timm: Json | None = None


@dataclass(frozen=True)
class DownloadWeights:
    timm: str | None
    huggingface: str | None = None
    """A repository's name, or the checksum of a folder."""


@dataclass(frozen=True)
class PrepareModel:
    model: Json
    weights: str | None
    """The checksum of the user's file."""


@dataclass(frozen=True)
class AttackImages:
    method: str | None
    """None for a set made elsewhere, whose checksum is the `content`."""
    options: Json
    max_images: int | None
    content: str | None = None
    quantize: bool = False


@dataclass(frozen=True)
class ImageSet:
    role: Role
    change: HarmlessChange | None = None
    parts: tuple[Part, ...] = ()
    """Those that the change is made to."""


@dataclass(frozen=True)
class ExtractGraphs:
    images: ImageSet
    graph: GraphSettings
    degrees_only: bool


@dataclass(frozen=True)
class ChooseWitness:
    wanted: str


@dataclass(frozen=True)
class HardenWitness:
    settings: RobustSettings
    """Without its `model`, which is an input."""
    certified: bool


@dataclass(frozen=True)
class DrawInputs:
    has_threats: bool
    eps: float | None
    quantize: bool


@dataclass(frozen=True)
class CompareViews:
    images: ImageSet | None
    """None for the drawn inputs, whose own activations and graphs no other stage makes."""
    graph: GraphSettings | None
    """None where no detector reads the graphs of views."""
    views: list[View]
    needs: list[str]
    wishes: list[str]
    """The evidence to make only if it is worth its cost on this model."""


@dataclass(frozen=True)
class ConsultWitness:
    images: ImageSet | None
    """None for the drawn inputs."""


@dataclass(frozen=True)
class FitDetector:
    method: str
    options: Json
    sets: dict[str, ImageSet]
    deployable_only: bool
    families: dict[str, str]
    """Of each attack."""


@dataclass(frozen=True)
class AttackDetector:
    graph: GraphSettings
    views: list[View]
    attack: AdaptiveSettings
    """Against one detector, by one attacker, at one ε."""
    max_images: int | None
    quantize: bool


@dataclass(frozen=True)
class PackGuard:
    graph: GraphSettings
    views: list[View]
    threats: dict[str, Json]
    changes: list[str]
    files: Json
    rate: Json


@dataclass(frozen=True)
class SilenceNodes:
    graph: GraphSettings
    sets: dict[str, ImageSet]


@dataclass(frozen=True)
class Evaluate:
    runs: list[RunDescription]
    study: str = ""
    template: str = ""
    """The checksum of the report's."""
