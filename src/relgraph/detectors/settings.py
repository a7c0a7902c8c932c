"""What is known of a detector without running it."""

from collections.abc import Set
from typing import ClassVar

from relgraph.settings import Settings

NEEDS = ("graphs", "importance", "views", "reference", "images", "model", "witness", "gpu")
FIT_BYTES = 512 << 20
"""The most that the features of the fit part take in memory."""


class DetectorSettings(Settings):
    needs: ClassVar[Set[str]] = frozenset()
    """What it uses beyond logits and activations: "graphs", "views", "reference" and so on."""
    learns_from_attacks: ClassVar[bool] = True
    """Set it to False for a detector that is fitted once, on clean images."""
