"""What the page and the picture of an explanation both show."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from relgraph.guard.explanation.diagram import Diagram
from relgraph.guard.explanation.maps import Heatmap
from relgraph.guard.explanation.pixels import picture, with_heat

SIDE = 224


class Look(NamedTuple):
    title: str
    name: str
    probability: float
    agrees: bool


@dataclass(frozen=True)
class Content:
    flagged: bool
    headline: str
    sentences: list[str]
    image: np.ndarray
    heatmap: Heatmap
    looks: list[Look]
    contributions: dict[str, float]
    needed: float
    """The sum of the contributions above which an image is flagged."""
    diagrams: list[Diagram]
    left_out: str

    @property
    def pictures(self) -> dict[str, Image.Image]:
        """By their captions."""
        image, heatmap = self.image, self.heatmap
        found = {
            "The input": picture(image, SIDE),
            f"Heatmap, by {heatmap.method}": with_heat(image, heatmap.cells, SIDE),
        }
        if heatmap.hidden is not None:
            hidden = np.where(heatmap.hidden, image.mean((1, 2), keepdims=True), image)
            found["The hottest region, hidden"] = picture(hidden, SIDE)
        return found

    @property
    def bar_range(self) -> tuple[float, float]:
        """Wide enough that small contributions look small."""
        return min(0, *self.contributions.values()), max(2, *self.contributions.values())

    @property
    def balance(self) -> str:
        total = sum(self.contributions.values())
        return f"Together {total:+.1f}. An image is flagged above {self.needed:+.1f}."
