"""An attack with `method: adaptive`."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from relgraph.attacks.threat import Norm, Threat
from relgraph.errors import InputError
from relgraph.settings import Count, Positive, Settings, Share, as_list

Attacker = Literal["file", "source", "queries"]
_LISTED = BeforeValidator(as_list), Field(min_length=1)


class AdaptiveSettings(Settings):
    against: Annotated[list[str], *_LISTED] = ["fused"]  # noqa: RUF012
    """The names of the experiment's detectors to evade, each on its own."""
    attacker: Annotated[list[Attacker], *_LISTED] = ["file"]  # noqa: RUF012
    """Has the guard's `file`; has the model and the `source`; or can only send `queries`."""
    norm: Literal["linf", "l2", "patch"] = "linf"
    eps: Annotated[list[Positive], *_LISTED]
    """One or more bounds. In L∞, 1 is unbounded. For a patch, it is the side in pixels."""
    steps: Count = 60
    targets: Count = 3
    """How many wrong classes are tried, from the likeliest down."""
    restarts: Count = 1
    """How often each of those is tried. The later tries start at random."""
    draws: Count = 1
    """How many sets of random views each step averages over, beside its momentum."""
    queries: Annotated[Count, Field(ge=2)] = 1000
    """For each image, by the attacker of that name."""
    fpr: Share = 0.05
    """The false alarm rate at which the detector flags."""

    @model_validator(mode="after")
    def _suits_the_norm(self) -> Self:
        if self.norm == "linf" and max(self.eps) > 1:
            raise ValueError("an `eps` in L∞ is at most 1: write 8/255 for 8 levels")
        if self.norm == "patch" and any(side != int(side) for side in self.eps):
            raise ValueError("for a patch, `eps` is its side in whole pixels")
        return self

    def singly(self) -> Iterator[Self]:
        """With one attacker and one ε each."""
        for attacker in dict.fromkeys(self.attacker):
            for eps in dict.fromkeys(self.eps):
                yield self.model_copy(update={"attacker": [attacker], "eps": [eps]})

    def check_feasible(self, sides: tuple[int, ...] | None, levels: int | None) -> None:
        """Against what is known of the images: their height and width, and their pixel grid."""
        self.threat.on_grid(levels)
        if sides and self.norm == "patch" and self.eps[0] > min(sides):
            raise InputError(f"a patch of {self.eps[0]:g} pixels is wider than the images")

    @property
    def passes(self) -> int:
        """Roughly the most scans' worth of work for one image, by its first attacker."""
        if self.attacker[0] == "queries":
            return self.queries // 2
        return 3 * self.steps * self.draws * self.targets * self.restarts

    @property
    def threat(self) -> Threat:
        """At its first ε."""
        if self.norm == "patch":
            return Threat(Norm.L0, self.eps[0] ** 2)
        return Threat(Norm(self.norm), self.eps[0])
