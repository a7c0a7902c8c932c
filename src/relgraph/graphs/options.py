"""The choices that shape a graph, for the extractor and the config alike."""

from typing import Literal, get_args

DepthName = Literal["auto", "head", "all"]
Depth = DepthName | int
RuleName = Literal["alpha-beta", "gradient", "guided"]
DEPTHS, RULES = get_args(DepthName), get_args(RuleName)

HEAD_KEEP = 0.01
CHANNEL_KEEP = 0.1
