"""The `views` of an experiment or a guard."""

from typing import Literal

from pydantic import model_validator

from relgraph.settings import Positive, Settings

Kind = Literal["shift", "mirror", "rotate", "zoom", "blur", "median", "noise", "bits"]

_AMOUNTS = {
    "shift": 1,
    "rotate": 8,
    "zoom": 0.1,
    "blur": 0.7,
    "median": 3,
    "noise": 0.015,
    "bits": 4,
}
DEFAULT_VIEWS = ("shift", "mirror", "median", "noise")


class View(Settings):
    kind: Kind
    amount: Positive | None = None
    """Pixels of a 32-pixel image (shift, blur), degrees, a share, a window, σ, or bits."""

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, given: object) -> object:
        return {"kind": given} if isinstance(given, str) else given

    @property
    def strength(self) -> float:
        return self.amount or _AMOUNTS.get(self.kind, 0)


# The statistics that compare an input with its views.
OF_ACTIVATIONS = ("logits", "activation_distance", "activation_change")
OF_GRAPHS = ("degree_distance", "degree_change", "edge_overlap")
STATISTICS = (*OF_ACTIVATIONS, *OF_GRAPHS)
