"""The built-in attacks' names and settings, apart from their code, which needs torch."""

from pydantic import field_validator

from relgraph.attacks.base import AttackSettings
from relgraph.attacks.threat import Norm
from relgraph.plugins import BuiltIn
from relgraph.settings import Count, NonNegative, Positive, Settings


class LinfSettings(AttackSettings):
    eps: Positive = 8 / 255
    """The largest change to a pixel, on the scale [0, 1]."""

    @field_validator("eps")
    @classmethod
    def _is_on_the_unit_scale(cls, eps: float) -> float:
        if eps > 1:
            raise ValueError(f"pixels lie in [0, 1], so {eps:g} is impossible. Try {eps:g}/255")
        return eps


class FgsmSettings(LinfSettings):
    passes, follows_gradients, is_deterministic = 3, True, True


class StepSettings(AttackSettings):
    follows_gradients = True
    eps: Positive
    steps: Count = 20
    step_size: Positive | None = None


class PgdSettings(LinfSettings, StepSettings): ...


class PgdL2Settings(StepSettings):
    norm = Norm.L2
    eps: Positive = 0.5


class DeepFoolSettings(AttackSettings):
    norm, passes, follows_gradients, is_deterministic = Norm.L2, 40, True, True
    steps: Count = 50
    overshoot: NonNegative = 0.02
    candidates: Count = 2
    """How many of the likeliest wrong classes each step considers."""
    stages: Count = 2
    """The first steps cover 1/stages, ..., 1/2 of the way, and so follow a boundary that bends."""


class CarliniWagnerSettings(AttackSettings):
    norm, passes, follows_gradients, is_deterministic = Norm.L2, 300, True, True
    searches: Count = 30
    """The most values of c that are tried for an image."""
    steps: Count = 12
    """Steps for each value of c."""
    kappa: NonNegative = 0.0
    """The margin by which the wrong class must win."""
    tolerance: NonNegative = 0.01
    """An image is done when two values of c in a row shorten δ by less than this share."""


class SquareSettings(LinfSettings):
    passes = 3000
    queries: Count = 5000


class AutoAttackSettings(SquareSettings):
    passes, follows_gradients = 6000, True
    steps: Count = 100


class ExternalSettings(Settings):
    """Of an adversarial set made elsewhere."""

    eps: Positive | None = None
    """Refuse the set if it changes an image by more."""
    norm: Norm = Norm.LINF


ATTACKS = {
    "fgsm": BuiltIn(FgsmSettings, "relgraph.attacks.gradient:Fgsm"),
    "bim": BuiltIn(PgdSettings, "relgraph.attacks.gradient:Bim"),
    "pgd": BuiltIn(PgdSettings, "relgraph.attacks.gradient:Pgd"),
    "pgd-l2": BuiltIn(PgdL2Settings, "relgraph.attacks.gradient:PgdL2"),
    "cw": BuiltIn(CarliniWagnerSettings, "relgraph.attacks.carlini_wagner:CarliniWagner"),
    "deepfool": BuiltIn(DeepFoolSettings, "relgraph.attacks.deepfool:DeepFool"),
    "square": BuiltIn(SquareSettings, "relgraph.attacks.ensemble:Square"),
    "autoattack": BuiltIn(AutoAttackSettings, "relgraph.attacks.ensemble:AutoAttack"),
}
