"""Where the false alarms go that the learner has no use for.

On an accurate model, 5% of clean images reaches far down the learner's scores, to where noise alone
ranks an image high. So scores have a floor, on which inputs are ranked by doubt about their class.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

_LEVEL, _DEPTH = -1.5, 0.5
_SWAY = 0.1


def fit_floor(doubts: Tensor) -> dict[str, Tensor]:
    """From the doubts of clean images."""
    return {"floor/centre": doubts.quantile(0.9), "floor/scale": doubts.std() + 1e-6}


def with_floor(scores: Tensor, doubts: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    if "floor/centre" not in fitted:  # a guard from before version 3
        return scores
    standardised = (doubts - fitted["floor/centre"]) / fitted["floor/scale"]
    standardised = standardised + _SWAY * (scores - _LEVEL)
    return torch.maximum(scores, _LEVEL + _DEPTH * standardised.atan() / torch.pi)
