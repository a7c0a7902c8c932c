"""From the arguments of `Guard.fit` to what the fit will do."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StrictBool
from torch import nn

from relgraph import plugins
from relgraph.attacks.drawn.inputs import usual_budget
from relgraph.attacks.grid import grid_of
from relgraph.config import Views
from relgraph.data.decoding.recipe import FileSettings
from relgraph.data.split import Part
from relgraph.detectors.base import Detector
from relgraph.detectors.built_in import DETECTORS, Choices
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.worthwhile import worthwhile
from relgraph.detectors.witness.choice import choose_witness, given_witness
from relgraph.detectors.witness.networks import Witness
from relgraph.entries import Attacks
from relgraph.errors import InputError
from relgraph.graphs.settings import GraphSettings
from relgraph.guard.fitting import Fitting
from relgraph.guard.model_identity import (
    make_probes,
    witness_preprocessing,
    wrap,
)
from relgraph.guard.sample import FEWEST_IMAGES
from relgraph.guard.serving import ServingTransform
from relgraph.models.checks import check_model
from relgraph.models.networks import Classifier
from relgraph.models.settings import Preprocessing
from relgraph.runtime.borrowing import unwrapped
from relgraph.settings import Count, Index, Json, Positive, Share
from relgraph.storage.tables import Table, image_shape


class Options(Preprocessing, FileSettings):
    fpr: Share
    eps: Annotated[Positive, Field(le=1)] | None = None
    attacks: Attacks | None = None
    views: Views
    graph: GraphSettings
    detector: Literal["fused", "fused-nograph", "stability"]
    evidence: Choices | None = None
    max_images: Count
    time_budget: Positive | None = None
    resume: StrictBool | Path = False
    crop: bool | None = None
    seed: Index


def set_up(
    model: Classifier, sample: Table, options: Options, witness: object, check_accuracy: bool
) -> Fitting:
    """Checks the model, and chooses the evidence, the witness and the budget that suit it."""
    shape, reference = image_shape(sample), sample.where("part", Part.REFERENCE)
    if options.evidence and options.detector == "stability":
        raise InputError("`evidence` is for `fused` and `fused-nograph`")
    settings = {"evidence": options.evidence} if options.evidence else {}
    detector: Detector = plugins.create(DETECTORS[options.detector].reference, settings)
    extractor = EvidenceExtractor(model, detector.needs, options.graph, options.views)
    extractor.batch_size(shape)  # words a wrong shape, or a missing rule
    check_model(model, sample.select(slice(_most_checked(sample, options))), check_accuracy)
    eps = None if options.attacks else usual_budget(model, reference, options.eps)
    chosen = None
    if "opinion" in detector.needs | detector.wishes:
        chosen = _witness(witness, model, reference, options.seed)
        if chosen is None and "opinion" in detector.needs:
            raise InputError("`evidence` asks for the witness, and `witness` is None")
    elif witness not in ("auto", None):
        raise InputError(f"this {options.detector} reads no `witness`")
    granted = worthwhile(model, shape, detector.wishes)
    detector = detector.settled(granted | {"opinion"} if chosen else granted)
    extractor = replace(extractor, needs=detector.needs, witness=chosen).for_images_of(shape)
    levels = grid_of(sample.select(sample.read("part") >= Part.FIT), options.white)
    return Fitting(detector, extractor, sample, options.attacks or [], eps, levels, options.seed)


def _most_checked(sample: Table, options: Options) -> int:
    """A time budget is not spent on measuring accuracy."""
    return FEWEST_IMAGES if options.time_budget else len(sample)


def _witness(wanted: object, model: Classifier, reference: Table, seed: int) -> Witness | None:
    if isinstance(wanted, nn.Module):
        network = wrap(wanted, **witness_preprocessing(model))
        return given_witness(network, type(wanted).__name__, model, reference)
    if not isinstance(wanted, str | None):
        raise InputError(f'`witness` is "auto", a timm name, a module or None, not {wanted!r:.60}')
    return (
        None
        if str(wanted).lower() == "none"
        else choose_witness(str(wanted), model, reference, seed)
    )


def identity_of(fitting: Fitting, options: Options) -> list[object]:
    """What decides a fit's steps, beside its images."""
    extractor, shape = fitting.extractor, image_shape(fitting.sample)
    networks = [extractor.model, *([extractor.witness.network] if extractor.witness else [])]
    outputs = [make_probes(network, shape)["logits"].tobytes() for network in networks]
    settings = options.model_dump(exclude={"time_budget", "resume"})
    return [outputs, settings, sorted(extractor.needs), extractor.heatmap_depth, fitting.eps]


def preprocessing_of(model: nn.Module, options: Options, served: ServingTransform) -> Json:
    if not isinstance(model, nn.Module) or not isinstance(inner := unwrapped(model), Classifier):
        return served.normalisation(options.mean, options.std) | {"resize": options.resize}
    inside = inner.preprocessing
    with_transform = served.normalisation(inside["mean"], inside["std"])
    adds_normalisation = with_transform["std"] and not inside["std"]
    if options.mean or options.std or options.resize or adds_normalisation:
        raise InputError("the pipeline's model has its `mean`, `std` and `resize` inside")
    return inside
