"""How an experiment or a guard is hardened."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from relgraph.models.settings import ModelSettings
from relgraph.settings import Count, Positive, Settings
from relgraph.storage.header import Format

ROBUST_WITNESS = Format("robust-witness", 1)
MOST_IMAGES = 50_000
"""That one is trained on."""
_WORDS = {"none": None, "false": None, "true": {}, "auto": {"where_cheap": True}}


class RobustSettings(Settings):
    eps: Annotated[Positive, Field(le=1)] | None = None
    """The L∞ budget that it is to withstand. By default, that of the drawn threats."""
    epochs: Annotated[Count, Field(le=10_000)] | None = None
    """By default, as many as take a minute or a few."""
    side: Annotated[Count, Field(ge=8, le=256)] | None = None
    """The size at which it sees images: by default their own, up to 64 for photos and else 32."""
    model: ModelSettings | None = None
    """A robust model of your own, in place of a trained one."""
    where_cheap: StrictBool = False
    """What `auto` stands for: do without one on photos, or where `witness` is none."""


def _spelt_out(given: object) -> object:
    if isinstance(given, dict | RobustSettings):
        return given
    if (word := str(given).lower()) not in _WORDS:
        raise ValueError(f"expected auto, true, false or settings, not {given!r:.60}")
    return _WORDS[word]


class Hardening(Settings):
    robust_witness: Annotated[RobustSettings | None, BeforeValidator(_spelt_out)] = Field(
        default="auto", validate_default=True
    )
    """A witness for `fused` that can flag alone: `auto`, `true`, `false`, or its settings."""
    certified: StrictBool = False
    """Train the robust witness with interval bounds, so that images can be certified."""

    @model_validator(mode="after")
    def _can_be_certified(self) -> Self:
        if self.certified and (self.robust_witness is None or self.robust_witness.model):
            raise ValueError(
                "`certified` trains a robust witness of its own, so `robust_witness` can be "
                "neither off nor a given model"
            )
        return self

    @property
    def asks_for_robust_witness(self) -> bool:
        return self.certified or bool(self.robust_witness and not self.robust_witness.where_cheap)

    def hardening(self, has_witness: bool) -> RobustSettings | None:
        if self.robust_witness is not None and self.asks_for_robust_witness:
            return self.robust_witness.model_copy(update={"where_cheap": False})
        return self.robust_witness if has_witness else None
