"""The `graph` section of an experiment."""

from typing import Annotated, Literal, get_args

from pydantic import Field, field_validator

from relgraph.errors import unknown
from relgraph.settings import Count, Number, Positive, Settings

DepthName = Literal["auto", "head", "all"]
Depth = DepthName | int
RuleName = Literal["auto", "alpha-beta", "gamma", "gradient", "guided"]
DEPTHS, RULE_NAMES = get_args(DepthName), get_args(RuleName)

HEAD_KEEP = 0.01
CHANNEL_KEEP = 0.1
MAX_EDGES = 32_768
GAMMA = 1.0


class GraphSettings(Settings):
    depth: Depth = "auto"
    """What is covered. `auto` is the last two layers under a `head`, else as much as has rules."""
    keep: Annotated[Positive, Field(le=1)] | None = None
    """The share of edges kept: by default 0.01 in the head, and past it 0.1 up to `max_edges`."""
    max_edges: Count | None = MAX_EDGES
    """About how many edges a graph past the head keeps at most, unless `keep` is given."""
    alpha: Annotated[Number, Field(ge=1)] = 2.0
    """LRP's α. β is α − 1."""
    rule: RuleName = "auto"
    """What scores edges. `auto` is `gamma` past attention or normalisation, else `alpha-beta`."""
    gamma: Positive = GAMMA
    """Under `gamma`, a product with its output's sign counts 1 + γ times."""

    @field_validator("depth", mode="before")
    @classmethod
    def _is_a_name_or_a_count(cls, depth: object) -> object:
        if (text := str(depth)).isdecimal() and int(text) > 0:
            return int(text)
        if depth not in DEPTHS:
            raise ValueError(f"{unknown('depth', depth, DEPTHS)}, or a number of layers")
        return depth
