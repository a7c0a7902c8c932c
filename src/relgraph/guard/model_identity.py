"""The model that a guard is for: wrapping it, and noticing when it is another."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.errors import InputError
from relgraph.graphs.layout import Layout
from relgraph.graphs.relevance.network import Network
from relgraph.graphs.settings import Depth
from relgraph.models.checks import TOLERANCE, refuse_batch_statistics, refuse_unrepeatable
from relgraph.models.networks import Classifier
from relgraph.runtime import device_of, predict_logits, undisturbed
from relgraph.runtime.borrowing import in_float32, unwrapped
from relgraph.settings import Json
from relgraph.storage.tensors import Arrays

_N_PROBES = 4


def wrap(model: nn.Module, **preprocessing: Any) -> Classifier:
    """The model with the guard's preprocessing inside, unless it has its own from the pipeline."""
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(inner := unwrapped(model), Classifier):
        model, preprocessing = inner.network, inner.preprocessing
    refuse_batch_statistics(model)
    classifier = Classifier(in_float32(model), **preprocessing)
    classifier.training = False
    for name, buffer in classifier.named_buffers(recurse=False):
        setattr(classifier, name, buffer.to(device_of(model)))
    return classifier


def witness_preprocessing(model: Classifier) -> Json:
    """A user's own witness takes the same inputs as their model."""
    return model.preprocessing | {"outputs": None}


def make_probes(model: nn.Module, shape: tuple[int, ...]) -> Arrays:
    """Smooth random images, so that the file holds none of the user's."""
    coarse = torch.from_numpy(
        np.random.default_rng(0).random((_N_PROBES, shape[0], 6, 6), np.float32)
    )
    images = torch.nn.functional.interpolate(coarse, shape[1:], mode="bilinear").clamp(0, 1)
    return {"images": images.numpy(), "logits": predict_logits(model, images, _N_PROBES).numpy()}


def as_fitted(
    extractor: EvidenceExtractor, probes: Arrays, layout: Layout | None, path: str | Path
) -> EvidenceExtractor:
    """Refuses another model. Graphs keep their depth, even where newer rules could go deeper."""
    refusal = f"{path} was fitted for another model, or for other weights"
    try:
        extractor.activations.batch_size(probes["images"].shape[1:])
        depth = layout and _depth_with(layout, extractor, probes["images"])
    except InputError as error:
        raise InputError(f"{refusal}: {error}") from error
    refuse_unrepeatable(extractor.model, torch.from_numpy(probes["images"]), _N_PROBES)
    if layout and depth is None:
        raise InputError(f"{refusal}: its layers have other sizes")
    if difference := _difference(extractor.model, probes, _N_PROBES):
        raise InputError(f"{refusal}: {difference}")
    return replace(
        extractor, graph=extractor.graph.model_copy(update={"depth": depth} if layout else {})
    )


def _depth_with(layout: Layout, extractor: EvidenceExtractor, images: np.ndarray) -> Depth | None:
    trace = extractor.graphs.trace(images[:2])
    if trace.network.layout.sizes == layout.sizes:
        return extractor.graph.depth
    fewer = range(1, min(trace.network.depth, len(layout.sizes)))
    networks = (Network(trace.tape, trace.network.survey, depth) for depth in fewer)
    return next((each.depth for each in networks if each.layout.sizes == layout.sizes), None)


def refuse_another_witness(witness: nn.Module, probes: Arrays, path: str | Path) -> None:
    try:
        difference = _difference(witness, probes, _N_PROBES)
    except RuntimeError as error:
        difference = str(error)
    if difference:
        raise InputError(f"{path} was fitted with another witness: {difference}")


@undisturbed()
def refuse_a_changed_model(
    model: nn.Module, preprocessing: Json, probes: Arrays, role: str = "model"
) -> None:
    """`model` is the user's own. Only running it shows a change through `.data`."""
    now = wrap(model, **preprocessing)
    # One probe is quicker, and all of them round as they did when they were stored.
    if _difference(now, probes, 1) and (difference := _difference(now, probes, _N_PROBES)):
        raise InputError(
            f"the {role} has changed since the guard was fitted or loaded: {difference}. A guard "
            "holds for one set of weights, so fit it again"
        )


def _difference(model: nn.Module, probes: Arrays, count: int) -> str:
    found, expected = predict_logits(model, probes["images"][:count], count), probes["logits"]
    if found.shape[1] != expected.shape[1]:
        return f"it has {found.shape[1]} outputs, not {expected.shape[1]}"
    gap = np.abs(found.numpy() - expected[:count]).max()
    is_rounding = gap <= TOLERANCE * np.ptp(expected)
    return "" if is_rounding else f"on the stored probes, the logits differ by up to {gap:.3g}"
