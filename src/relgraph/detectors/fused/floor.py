"""A floor under the learner's scores, which keeps harmless changes from being flagged.

On an accurate model, 5% of clean images reaches far down those scores, to where noise alone ranks
an image high. On the floor, inputs are ranked by doubt about their class, which noise hardly moves.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

_LOWEST_LEVEL, _DEPTH = -1.5, 0.5
_HARMLESS_ABOVE = 0.03
_SWAY = 0.1  # of the learner's score, among inputs on the floor


def fit_floor(clean_doubts: Tensor, harmless_scores: Tensor) -> dict[str, Tensor]:
    """It lies so high that few correctly classified inputs rise above it, changed or not."""
    return {
        "floor/level": harmless_scores.quantile(1 - _HARMLESS_ABOVE).clamp_min(_LOWEST_LEVEL),
        "floor/centre": clean_doubts.quantile(0.9),
        "floor/scale": clean_doubts.std() + 1e-6,
    }


def with_floor(scores: Tensor, doubts: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    if "floor/level" not in fitted:  # a guard from before version 3
        return scores
    level, centre, scale = (fitted[f"floor/{name}"] for name in ("level", "centre", "scale"))
    standing = (doubts - centre) / scale + _SWAY * (scores - level)
    return torch.maximum(scores, level + _DEPTH * standing.atan() / torch.pi)
