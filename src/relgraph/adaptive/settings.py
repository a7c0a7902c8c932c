"""An attack with `method: adaptive`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from relgraph.settings import Count, Positive, Settings, Share, as_list


class AdaptiveSettings(Settings):
    against: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]
    """The names of the experiment's detectors to evade, each on its own."""
    eps: Annotated[
        list[Annotated[Positive, Field(le=1)]], BeforeValidator(as_list), Field(min_length=1)
    ]
    """One or more L∞ bounds. 1 is unbounded."""
    steps: Count = 60
    draws: Count = 1
    """How many sets of random views each step averages over, beside its momentum."""
    fpr: Share = 0.05
    """The false alarm rate at which the detector flags."""
