"""The `graph` section of an experiment."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from relgraph.errors import unknown
from relgraph.settings import Number, Positive, Settings

_DEPTHS = ("auto", "head", "all")


class GraphSettings(Settings):
    depth: Literal["auto", "head", "all"] | int = "auto"
    """What is covered. `auto` is the last two layers under a `head`, else as much as has rules."""
    keep: Annotated[Positive, Field(le=1)] | None = None
    """The share of edges kept: by default 0.01 in the head, and 0.1 in deeper graphs."""
    alpha: Annotated[Number, Field(ge=1)] = 2.0
    """LRP's α. β is α − 1."""
    rule: Literal["alpha-beta", "gradient", "guided"] = "alpha-beta"
    """What scores the edges: LRP-αβ, gradient × input, or guided backpropagation."""

    @field_validator("depth", mode="before")
    @classmethod
    def _is_a_name_or_a_count(cls, depth: Any) -> Any:
        if str(depth).isdecimal() and int(depth) > 0:
            return int(depth)
        if depth not in _DEPTHS:
            raise ValueError(f"{unknown('depth', depth, _DEPTHS)}, or a number of layers")
        return depth
