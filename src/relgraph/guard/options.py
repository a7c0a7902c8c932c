"""The arguments of `Guard.fit`, checked."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool

from relgraph.config import RateSettings, Views
from relgraph.data.decoding.recipe import FileSettings
from relgraph.detectors.built_in import Choices
from relgraph.detectors.robust.settings import MOST_IMAGES, Hardening
from relgraph.graphs.settings import GraphSettings
from relgraph.models.settings import Preprocessing
from relgraph.settings import Count, Index, Positive, as_list

USUAL_IMAGES = 4000


class Options(Preprocessing, FileSettings, RateSettings, Hardening):
    eps: Annotated[Positive, Field(le=1)] | None = None
    classes: Annotated[list[str] | None, BeforeValidator(as_list)] = None
    views: Views
    graph: GraphSettings
    detector: Literal["fused", "fused-nograph", "stability"]
    evidence: Choices | None = None
    max_images: Count | None = None
    time_budget: Positive | None = None
    resume: StrictBool | Path = False
    crop: bool | None = None
    check_accuracy: bool
    seed: Index

    @property
    def most_measured(self) -> int:
        return self.max_images or USUAL_IMAGES

    @property
    def n_spare(self) -> int:
        """A robust witness that was asked for learns from further images, where there are any."""
        return MOST_IMAGES if self.asks_for_robust_witness and not self.max_images else 0
