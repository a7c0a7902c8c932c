"""A guard as one safetensors file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from relgraph import plugins
from relgraph.data.decoding import Decoding
from relgraph.detectors.base import State
from relgraph.detectors.registry import DETECTORS
from relgraph.detectors.running import Prepared
from relgraph.detectors.screen import Analyser, Screen
from relgraph.errors import InputError, StoreError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.layout import Layout
from relgraph.guarding.summary import HeldBack
from relgraph.models.networks import Classifier
from relgraph.runtime import device_of, for_evaluation, predict_logits
from relgraph.storage.header import Format
from relgraph.storage.tensors import read_tensors, under_prefix, with_prefix, write_tensors
from relgraph.views.settings import View

GUARD = Format("guard", 1)
_N_PROBES = 4
_PROBE_TOLERANCE = 1e-3  # of the logits' range: above rounding on any device


@dataclass(frozen=True)
class Contents:
    screen: Screen
    fpr: float
    decoding: Decoding
    held_back: HeldBack
    profile: State
    probes: State


def wrap(model: nn.Module, **preprocessing: Any) -> Classifier:
    """The model with the guard's preprocessing inside, unless it has its own from the pipeline."""
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    model = for_evaluation(model)
    if isinstance(model, Classifier):
        return model
    classifier = Classifier(model, **preprocessing)
    classifier.training = False
    for name, buffer in classifier.named_buffers(recurse=False):
        setattr(classifier, name, buffer.to(device_of(model)))
    return classifier


def make_probes(model: nn.Module, shape: tuple[int, ...]) -> State:
    """Smooth random images, so that the file holds none of the user's."""
    coarse = torch.from_numpy(
        np.random.default_rng(0).random((_N_PROBES, shape[0], 6, 6), np.float32)
    )
    images = torch.nn.functional.interpolate(coarse, shape[1:], mode="bilinear").clamp(0, 1)
    return {"images": images.numpy(), "logits": predict_logits(model, images, _N_PROBES).numpy()}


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
        "decoding": asdict(contents.decoding),
        "preprocessing": {
            "mean": model.mean.flatten().tolist() if model.normalises else None,
            "std": model.std.flatten().tolist() if model.normalises else None,
            "resize": model.resize,
            "outputs": None if model.outputs is None else model.outputs.tolist(),
        },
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


def load_guard(path: str | Path, model: nn.Module) -> Contents:
    header, arrays = read_tensors(path, GUARD)
    if "unusable" in header:
        raise StoreError(f"{path} holds no guard, since its detector is {header['unusable']}")
    if header["detector"] not in DETECTORS:  # a file never chooses code to run
        raise StoreError(f"{path} holds the unknown detector {header['detector']!r}")
    model = wrap(model, **header["preprocessing"])
    probes = under_prefix("probes", arrays)
    extractor = GraphExtractor(model, **header["graph"])
    layout = Layout.from_dict(header["layout"])
    _refuse_another_model(extractor, probes, layout, path)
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
    decoding = Decoding(**header["decoding"] | {"shape": tuple(header["decoding"]["shape"])})
    return Contents(
        screen, header["fpr"], decoding, held_back, under_prefix("profile", arrays), probes
    )


def _refuse_another_model(
    extractor: GraphExtractor, probes: State, layout: Layout, path: str | Path
) -> None:
    refusal = f"{path} was fitted for another model, or for other weights"
    try:
        graphs = extractor.extract(probes["images"], edges=False)
    except InputError as error:
        raise InputError(f"{refusal}: {error}") from error
    found, expected = graphs.table.read("logits"), probes["logits"]
    if graphs.layout.sizes != layout.sizes or found.shape != expected.shape:
        raise InputError(f"{refusal}: its layers have other sizes")
    if (gap := np.abs(found - expected).max()) > _PROBE_TOLERANCE * np.ptp(expected):
        raise InputError(f"{refusal}: on the stored probes, the logits differ by up to {gap:.3g}")
