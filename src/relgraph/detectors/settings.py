"""What is known of a detector without running it."""

from collections.abc import Sequence, Set
from typing import ClassVar, Self

from relgraph.settings import Settings

ROBUST_OPINION = "robust-opinion"
OPINIONS = frozenset({"opinion", ROBUST_OPINION})
LOOKS = ("texture", "occlusion", "grad-cam", *sorted(OPINIONS))
"""The evidence beyond views that is worked out from the image, each as a column of that name."""
NEEDS = (
    *("graphs", "importance", "views", "reference", "images", "model", "witness", "gpu", "drawn"),
    *LOOKS,
)
IF_POSSIBLE = "?"
"""Ends a wish that holds wherever the model can meet it, whatever the cost."""
FIT_BYTES = 512 << 20
"""The most that the features of the fit part take in memory."""


class DetectorSettings(Settings):
    needs: ClassVar[Set[str]] = frozenset()
    """What it uses beyond logits and activations: "graphs", "views", "reference" and so on."""
    learns_from_attacks: ClassVar[bool] = True
    """Set it to False for a detector that is fitted once, on clean images."""

    @property
    def kinds(self) -> Sequence[str]:
        """The kinds of evidence that it reads, as a user knows them."""
        return sorted(self.needs)

    @property
    def wishes(self) -> Set[str]:
        """What it uses beyond its `needs` on a model where that is worth its cost."""
        return frozenset()

    def settled(self, granted: Set[str]) -> Self:
        """With the granted wishes as needs, and without the others."""
        return self

    @property
    def attacks_to_fit_on(self) -> Set[str]:
        """Those that are "named" in a config, and the "drawn" ones."""
        return {"named", "drawn"} if "drawn" in self.needs else {"named"}
