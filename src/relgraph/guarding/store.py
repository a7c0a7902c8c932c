"""A guard as one safetensors file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from relgraph import plugins
from relgraph.data.recipe import Recipe
from relgraph.data.steps import Fit
from relgraph.detectors.base import State
from relgraph.detectors.registry import DETECTORS
from relgraph.detectors.running import Prepared
from relgraph.detectors.screen import Analyser, Screen
from relgraph.errors import StoreError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.layout import Layout
from relgraph.guarding.model_identity import refuse_another_model, wrap
from relgraph.guarding.summary import HeldBack
from relgraph.guarding.tensor_form import TensorForm
from relgraph.storage.header import Format, Header
from relgraph.storage.tensors import read_tensors, under_prefix, with_prefix, write_tensors
from relgraph.views.settings import View

GUARD = Format("guard", 2, is_private=True)


@dataclass(frozen=True)
class Contents:
    screen: Screen
    fpr: float
    form: TensorForm
    held_back: HeldBack
    profile: State
    probes: State
    given_model: nn.Module
    """As the user holds it, and may still change it. It is not saved."""


def save_guard(path: str | Path, contents: Contents, provenance: dict[str, Any]) -> None:
    screen, held_back = contents.screen, contents.held_back
    extractor, detector = screen.analyser.extractor, screen.prepared.detector
    model: Any = extractor.model
    reference = f"{type(detector).__module__}:{type(detector).__name__}"
    fields = provenance | {
        "fpr": contents.fpr,
        "detector": next(name for name, own in DETECTORS.items() if own == reference),
        "options": detector.model_dump(mode="json"),
        "graph": extractor.settings,
        "layout": screen.prepared.layout.to_dict(),
        "views": [view.model_dump() for view in screen.analyser.views],
        "recipe": contents.form.recipe.model_dump(),
        "tensors": {"mean": contents.form.mean, "std": contents.form.std},
        "preprocessing": model.preprocessing,
        "threats": held_back.threats,
    }
    arrays = {
        "key": np.frombuffer(screen.analyser.key, np.uint8),
        "calibration": screen.calibration,
        "held-back/scores": held_back.clean,
        "held-back/labels": held_back.labels,
        **with_prefix("attacked", held_back.attacked),
        **with_prefix("prepared", screen.prepared.state),
        **with_prefix("fitted", screen.fitted),
        **with_prefix("profile", contents.profile),
        **with_prefix("probes", contents.probes),
    }
    write_tensors(path, GUARD, fields, arrays)


def load_guard(path: str | Path, given: nn.Module) -> Contents:
    header, arrays = read_tensors(path, GUARD)
    if "unusable" in header:
        raise StoreError(f"{path} holds no guard, since its detector is {header['unusable']}")
    if header["detector"] not in DETECTORS:  # a file never chooses code to run
        raise StoreError(f"{path} holds the unknown detector {header['detector']!r}")
    model = wrap(given, **header["preprocessing"])
    probes = under_prefix("probes", arrays)
    extractor = GraphExtractor(model, **header["graph"])
    layout = Layout.from_dict(header["layout"])
    refuse_another_model(extractor, probes, layout, path)
    detector = plugins.load(DETECTORS[header["detector"]])(**header["options"])
    analyser = Analyser(
        extractor, [View(**view) for view in header["views"]], arrays["key"].tobytes()
    )
    prepared = Prepared(detector, under_prefix("prepared", arrays), layout, model)
    screen = Screen(analyser, prepared, under_prefix("fitted", arrays), arrays["calibration"])
    attacked = {name: arrays[f"attacked/{name}"] for name in header["threats"]}
    held_back = HeldBack(
        arrays["held-back/scores"], arrays["held-back/labels"], attacked, header["threats"]
    )
    profile = under_prefix("profile", arrays)
    return Contents(screen, header["fpr"], _form(header), held_back, profile, probes, given)


def _form(header: Header) -> TensorForm:
    if header["format_version"] > 1:
        return TensorForm(Recipe(**header["recipe"]), **header["tensors"])
    own = header["decoding"]
    steps: list[Any] = [Fit(size=own["shape"][1:], crop=own["crop"])]
    is_usual = (own["white"], own["dtype"]) in ((255, "uint8"), (1, "float32"))
    white = None if is_usual else own["white"]
    return TensorForm(Recipe(shape=own["shape"], steps=steps, upright=True, white=white))
