"""The `graph` section of an experiment."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from relgraph.errors import unknown
from relgraph.graphs.options import DEPTHS, Depth, RuleName
from relgraph.settings import Number, Positive, Settings


class GraphSettings(Settings):
    depth: Depth = "auto"
    """What is covered. `auto` is the last two layers under a `head`, else as much as has rules."""
    keep: Annotated[Positive, Field(le=1)] | None = None
    """The share of edges kept: by default 0.01 in the head, and 0.1 in deeper graphs."""
    alpha: Annotated[Number, Field(ge=1)] = 2.0
    """LRP's α. β is α − 1."""
    rule: RuleName = "alpha-beta"
    """What scores the edges: LRP-αβ, gradient × input, or guided backpropagation."""

    @field_validator("depth", mode="before")
    @classmethod
    def _is_a_name_or_a_count(cls, depth: Any) -> Any:
        if str(depth).isdecimal() and int(depth) > 0:
            return int(depth)
        if depth not in DEPTHS:
            raise ValueError(f"{unknown('depth', depth, DEPTHS)}, or a number of layers")
        return depth
