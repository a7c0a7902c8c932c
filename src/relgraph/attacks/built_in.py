"""The built-in attacks' names and settings, apart from their code, which needs torch."""

import math
from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from relgraph.attacks.base import AttackSettings
from relgraph.attacks.threat import MISCLASSIFICATION, TARGETING, Norm, Threat
from relgraph.errors import InputError
from relgraph.plugins import BuiltIn
from relgraph.settings import Count, Index, NonNegative, Positive, Settings, Size, as_list

GRADIENT, STURDY, SPARSE, SCORE_BASED = "gradient", "sturdy", "sparse", "score-based"
Transformation = Literal["warp", "flip", "blur", "noise"]
Transformations = Annotated[tuple[Transformation, ...], BeforeValidator(as_list)]
Precision = Literal["auto", "float32"]


class Targetable(AttackSettings):
    targeted: bool = False
    """Aim each image at a wrong class drawn at random, and count only that class as success."""


class Restartable(AttackSettings):
    restarts: Annotated[Count, Field(le=1000)] = 1
    """How often an image is attacked at most, each time from a new random start."""


class LinfSettings(AttackSettings):
    eps: Positive = 8 / 255
    """The largest change to a pixel, on the scale [0, 1]."""

    @field_validator("eps")
    @classmethod
    def _is_on_the_unit_scale(cls, eps: float) -> float:
        if eps > 1:
            raise ValueError(f"pixels lie in [0, 1], so {eps:g} is impossible. Try {eps:g}/255")
        return eps


class FgsmSettings(LinfSettings, Targetable):
    family, passes, follows_gradients, is_deterministic = GRADIENT, 3, True, True


class SearchSettings(Targetable):
    """Of an attack on the gradient engine."""

    family, follows_gradients = GRADIENT, True
    steps: Count = 20
    step_size: Positive | None = None
    precision: Precision = "auto"
    """`auto` takes the early steps in bfloat16, for 8-bit images on a processor that has it."""


class Stoppable(SearchSettings):
    confidence: NonNegative | None = None
    """Stop once the wrong class leads by this many logits. By default every step is taken."""


class BimSettings(LinfSettings, Stoppable):
    is_deterministic = True


class PgdSettings(LinfSettings, Stoppable, Restartable): ...


class PgdL2Settings(Stoppable, Restartable):
    norm = Norm.L2
    eps: Positive = 0.5


class Transforming(SearchSettings):
    transformations: Transformations = ("warp", "flip", "blur", "noise")
    """The random changes that the gradient is averaged over."""
    draws: Annotated[Count, Field(le=64)] = 1
    """How many changed versions each step looks at, beside the copy itself."""


class EotSettings(PgdSettings, Transforming):
    family, passes = STURDY, 200
    steps: Count = 30


class MimicSettings(LinfSettings, Transforming, Restartable):
    family, passes = STURDY, 250
    steps: Count = 40


class LowFrequencySettings(PgdSettings):
    family = "low-frequency"
    scale: Annotated[Positive, Field(le=1)] = 0.25
    """The change is drawn at this share of the image's resolution."""


class SparseSettings(Stoppable, Restartable):
    norm, family, passes = Norm.L0, SPARSE, 200
    eps: Count = 8
    """How many pixels may change, each to any colour."""
    steps: Count = 60


class PatchSettings(Stoppable, Restartable):
    norm, family, passes = Norm.L0, "patch", 150
    size: Size | None = None
    """Its side, or [height, width], in pixels. By default it is a fifth of the shorter side."""
    place: tuple[Index, Index] | None = None
    """Its [top, left] corner. By default that is drawn for each image."""
    universal: bool = False
    """Train one patch for all images, on the attacker's own."""
    steps: Count = 40
    training_steps: Count = 300

    @model_validator(mode="after")
    def _uses_every_setting(self) -> Self:
        of_each_image = ("steps", "confidence", "restarts")
        for name in of_each_image if self.universal else ("training_steps",):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"`{name}` has no effect with `universal: {self.universal}`")
        return self

    def extent(self, height: int, width: int) -> tuple[int, int]:
        """Its height and width on an image of this size."""
        side = max(1, round(min(height, width) / 5))
        tall, wide = self.size or (side, side)
        top, left = self.place or (0, 0)
        if top + tall > height or left + wide > width:
            raise InputError(
                f"a patch of {tall}×{wide} pixels at ({top}, {left}) does not fit into images of "
                f"{height}×{width}"
            )
        return tall, wide


class TransferSettings(LinfSettings, Transforming):
    family, passes = "transfer", 150
    transformations: Transformations = ("warp", "flip")


class DeepFoolSettings(Targetable):
    norm, family, passes = Norm.L2, GRADIENT, 40
    follows_gradients, is_deterministic = True, True
    steps: Count = 50
    overshoot: NonNegative = 0.02
    candidates: Count = 2
    """How many of the likeliest wrong classes each step considers."""
    stages: Count = 2
    """The first steps cover 1/stages, ..., 1/2 of the way, and so follow a boundary that bends."""


class CarliniWagnerSettings(Targetable):
    norm, family, passes = Norm.L2, GRADIENT, 300
    follows_gradients, is_deterministic = True, True
    searches: Count = 30
    """The most values of c that are tried for an image."""
    steps: Count = 12
    """Steps for each value of c."""
    kappa: NonNegative = 0.0
    """The margin by which the wrong class must win."""
    tolerance: NonNegative = 0.01
    """An image is done when two values of c in a row shorten δ by less than this share."""


class SquareSettings(LinfSettings, Targetable, Restartable):
    family, passes = SCORE_BASED, 3000
    queries: Count = 5000


class AutoAttackSettings(LinfSettings):
    family, passes, follows_gradients = GRADIENT, 6000, True
    queries: Count = 5000
    steps: Count = 100


class HopSkipJumpSettings(Targetable):
    norm, family, passes = Norm.L2, "decision-based", 8000
    eps: Positive | None = None
    """A copy that ends further away in L2 counts as a failure."""
    steps: Count = 20
    """Step t asks for about 100·√t decisions."""

    @model_validator(mode="after")
    def _has_its_library(self) -> Self:
        if find_spec("art") is None:
            raise ValueError("hopskipjump needs ART: pip install adversarial-robustness-toolbox")
        return self


class ExternalSettings(Settings):
    """Of an adversarial set made elsewhere."""

    eps: Positive | None = None
    """Refuse the set if it changes an image by more."""
    norm: Norm = Norm.LINF


def threat_of(attack: Settings) -> Threat:
    """A plug-in declares only its `norm` and `eps`. Its other fields mean what it likes."""
    norm, eps = Norm(getattr(attack, "norm", Norm.LINF).lower()), getattr(attack, "eps", None)
    if isinstance(attack, PatchSettings) and attack.size:
        eps = math.prod(attack.size)
    is_targeted = isinstance(attack, Targetable) and attack.targeted
    confidence = attack.kappa if isinstance(attack, CarliniWagnerSettings) else 0.0
    return Threat(norm, eps, TARGETING if is_targeted else MISCLASSIFICATION, confidence)


def check_feasible(attack: Settings, sides: tuple[int, int] | None, levels: int | None) -> None:
    """Against what is known of the images: their height and width, and their pixel grid."""
    threat = threat_of(attack).on_grid(levels)
    if sides and isinstance(attack, PatchSettings):
        attack.extent(*sides)
    if sides and threat.norm is Norm.L0 and (threat.eps or 0) > math.prod(sides):
        raise InputError(f"images of {sides[0]}×{sides[1]} do not have {threat.eps:g} pixels")


def most_runs(attack: Settings) -> int:
    return attack.restarts if isinstance(attack, Restartable) else 1


_METHODS: list[tuple[str, type[AttackSettings], str]] = [
    ("fgsm", FgsmSettings, "gradient:Fgsm"),
    ("bim", BimSettings, "gradient:Bim"),
    ("pgd", PgdSettings, "gradient:Pgd"),
    ("pgd-l2", PgdL2Settings, "gradient:PgdL2"),
    ("eot", EotSettings, "gradient:Eot"),
    ("low-frequency", LowFrequencySettings, "gradient:LowFrequency"),
    ("sparse", SparseSettings, "gradient:Sparse"),
    ("mimic", MimicSettings, "mimic:Mimic"),
    ("patch", PatchSettings, "patch:Patch"),
    ("transfer", TransferSettings, "transfer:Transfer"),
    ("cw", CarliniWagnerSettings, "carlini_wagner:CarliniWagner"),
    ("deepfool", DeepFoolSettings, "deepfool:DeepFool"),
    ("square", SquareSettings, "ensemble:Square"),
    ("autoattack", AutoAttackSettings, "ensemble:AutoAttack"),
    ("hopskipjump", HopSkipJumpSettings, "hopskipjump:HopSkipJump"),
]
ATTACKS = {name: BuiltIn(kind, f"relgraph.attacks.methods.{code}") for name, kind, code in _METHODS}
