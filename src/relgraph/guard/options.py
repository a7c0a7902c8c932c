"""The arguments of `Guard.fit`, checked."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool

from relgraph.config import RateSettings, Views
from relgraph.data.decoding.recipe import FileSettings
from relgraph.detectors.built_in import Choices
from relgraph.graphs.settings import GraphSettings
from relgraph.models.settings import Preprocessing
from relgraph.settings import Count, Index, Positive, as_list


class Options(Preprocessing, FileSettings, RateSettings):
    eps: Annotated[Positive, Field(le=1)] | None = None
    classes: Annotated[list[str] | None, BeforeValidator(as_list)] = None
    views: Views
    graph: GraphSettings
    detector: Literal["fused", "fused-nograph", "stability"]
    evidence: Choices | None = None
    max_images: Count
    time_budget: Positive | None = None
    resume: StrictBool | Path = False
    crop: bool | None = None
    check_accuracy: bool
    seed: Index
