"""What a guard consists of, and its file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from torch import nn

from relgraph import plugins
from relgraph.data.decoding.recipe import Recipe
from relgraph.data.decoding.steps import AnyStep, Fit
from relgraph.detectors.built_in import DETECTORS
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.sets import Evidence
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.statistics.profiles import class_profile
from relgraph.errors import StoreError
from relgraph.graphs.layout import Layout
from relgraph.graphs.settings import GraphSettings
from relgraph.graphs.store import stored_layout
from relgraph.guard.model_identity import make_probes, refuse_another_model, wrap
from relgraph.guard.summary import HeldBack
from relgraph.guard.tensor_form import TensorForm
from relgraph.runtime import undisturbed
from relgraph.settings import Json
from relgraph.storage.header import Format
from relgraph.storage.tensors import Arrays, read_tensors, under_prefix, with_prefix, write_tensors
from relgraph.views.settings import View

GUARD = Format("guard", 2, is_private=True)
_IMAGES_FOR_PROFILE = 4000


@dataclass(eq=False, repr=False)
class GuardState:
    detector: FittedDetector
    extractor: EvidenceExtractor
    form: TensorForm
    held_back: HeldBack
    layout: Layout | None
    """Of the model's graphs. None, with an empty `profile`, if it has none."""
    profile: Arrays
    """Each class's normal degrees."""
    probes: Arrays
    given_model: nn.Module
    """As the user holds it, and may still change it. It is not saved."""

    @classmethod
    def assemble(
        cls,
        detector: FittedDetector,
        extractor: EvidenceExtractor,
        form: TensorForm,
        held_back: HeldBack,
        normal: Evidence,
        given_model: nn.Module,
    ) -> Self:
        """A short calibration borrows held-back images, which the fit has not seen either."""
        count = min(detector.n_missing, len(held_back.clean) - 1)
        scores = np.concatenate([detector.calibration, held_back.clean[:count]])
        rest = replace(held_back, clean=held_back.clean[count:], labels=held_back.labels[count:])
        probes, profile = make_probes(extractor.model, form.recipe.shape), {}
        if normal.layout is not None:
            rows = normal.table.select(slice(_IMAGES_FOR_PROFILE))
            n_classes = normal.layout.sizes[0]
            profile = class_profile(rows.read("degree"), rows.read("prediction"), n_classes)
        detector = detector.calibrated(scores, detector.fpr)
        return cls(detector, extractor, form, rest, normal.layout, profile, probes, given_model)

    @classmethod
    @undisturbed()
    def load(cls, path: str | Path, model: nn.Module) -> Self:
        """Open a saved guard. A model whose outputs differ from the fitted one's is refused."""
        header, arrays = read_tensors(path, GUARD)
        if "unusable" in header:
            raise StoreError(f"{path} holds no guard, since its detector is {header['unusable']}")
        if header["detector"] not in DETECTORS:  # a file never chooses code to run
            raise StoreError(f"{path} holds the unknown detector {header['detector']!r}")
        method = plugins.create(DETECTORS[header["detector"]].reference, header["options"])
        prepared, state, profile, probes = (
            under_prefix(name, arrays) for name in ("prepared", "fitted", "profile", "probes")
        )
        extractor = EvidenceExtractor(
            wrap(model, **header["preprocessing"]),
            method.needs,
            GraphSettings(**header["graph"]),
            [View(**view) for view in header["views"]],
            arrays["key"].tobytes(),
        )
        refuse_another_model(extractor, probes, layout := stored_layout(header), path)
        detector = FittedDetector(method, prepared, state, arrays["calibration"], header["fpr"])
        attacked = {name: arrays[f"attacked/{name}"] for name in header["threats"]}
        held_back = HeldBack(
            arrays["held-back/scores"], arrays["held-back/labels"], attacked, header["threats"]
        )
        return cls(detector, extractor, _form(header), held_back, layout, profile, probes, model)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. It holds a secret key, so only its owner may read it."""
        self.write(path, {})

    def write(self, path: str | Path, provenance: Json) -> None:
        detector, extractor, held_back = self.detector, self.extractor, self.held_back
        reference = "{0.__module__}:{0.__name__}".format(type(detector.detector))
        fields = provenance | {
            "fpr": detector.fpr,
            "detector": next(name for name in DETECTORS if DETECTORS[name].reference == reference),
            "options": detector.detector.model_dump(mode="json"),
            "graph": extractor.graph.model_dump(),
            "layout": self.layout and asdict(self.layout),
            "views": [view.model_dump() for view in extractor.views],
            "recipe": self.form.recipe.model_dump(),
            "tensors": {"mean": self.form.mean, "std": self.form.std},
            "preprocessing": extractor.model.preprocessing,
            "threats": held_back.threats,
        }
        arrays = {
            "key": np.frombuffer(extractor.key, np.uint8),
            "calibration": detector.calibration,
            "held-back/scores": held_back.clean,
            "held-back/labels": held_back.labels,
            **with_prefix("attacked", held_back.attacked),
            **with_prefix("prepared", detector.prepared),
            **with_prefix("fitted", detector.state),
            **with_prefix("profile", self.profile),
            **with_prefix("probes", self.probes),
        }
        write_tensors(path, GUARD, fields, arrays)


def _form(header: Json) -> TensorForm:
    if header["format_version"] > 1:
        return TensorForm(Recipe(**header["recipe"]), **header["tensors"])
    decoding = header["decoding"]
    steps: list[AnyStep] = [Fit(size=decoding["shape"][1:], crop=decoding["crop"])]
    is_usual = (decoding["white"], decoding["dtype"]) in ((255, "uint8"), (1, "float32"))
    white = None if is_usual else decoding["white"]
    return TensorForm(Recipe(shape=decoding["shape"], steps=steps, upright=True, white=white))
