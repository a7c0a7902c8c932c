"""From the arguments of `Guard.fit` to what the fit will do."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from relgraph import plugins
from relgraph.attacks.drawn.inputs import usual_budget
from relgraph.attacks.grid import grid_of
from relgraph.data.split import Part
from relgraph.detectors.base import Detector
from relgraph.detectors.built_in import DETECTORS, Choices
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.worthwhile import worthwhile
from relgraph.detectors.robust.choice import is_wanted
from relgraph.detectors.witness.choice import choose_witness, given_witness
from relgraph.detectors.witness.networks import Witness
from relgraph.errors import InputError
from relgraph.guard.attacking import NamedAttack
from relgraph.guard.fitting import Fitting
from relgraph.guard.inputs.preparing import Prepared
from relgraph.guard.inputs.sample import FEWEST_IMAGES
from relgraph.guard.model_identity import (
    make_probes,
    witness_preprocessing,
    wrap,
)
from relgraph.guard.options import Options
from relgraph.models.checks import check_model
from relgraph.models.networks import Classifier
from relgraph.storage.tables import Table, image_shape


def set_up(
    prepared: Prepared, options: Options, attacks: Sequence[NamedAttack], witness: object
) -> Fitting:
    """Checks the model, and chooses the evidence, the witness and the budget that suit it."""
    model, sample = prepared.model, prepared.sample
    if options.among == "correct" and not prepared.has_labels:
        raise InputError("a rate among correct predictions needs labels")
    shape, reference = image_shape(sample), sample.where("part", Part.REFERENCE)
    if options.evidence and options.detector == "stability":
        raise InputError("`evidence` is for `fused` and `fused-nograph`")
    evidence = _evidence(options, reference, has_witness=str(witness).lower() != "none")
    settings = {"evidence": evidence} if evidence else {}
    detector: Detector = plugins.create(DETECTORS[options.detector].reference, settings)
    extractor = EvidenceExtractor(model, detector.needs, options.graph, options.views)
    extractor.batch_size(shape)  # words a wrong shape, or a missing rule
    checks_accuracy = options.check_accuracy and prepared.has_labels
    check_model(model, sample.select(slice(_most_checked(sample, options))), checks_accuracy)
    eps = None if attacks else usual_budget(model, reference, options.eps)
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
    return Fitting(detector, extractor, sample, attacks, eps, levels, options.seed)


def _evidence(options: Options, reference: Table, has_witness: bool) -> Choices:
    """The user's choices, with that of the robust witness settled."""
    evidence, settings = dict(options.evidence or {}), options.hardening(has_witness)
    choice, is_asked = evidence.get("robust-witness"), options.asks_for_robust_witness
    if options.detector == "stability":
        if is_asked:
            raise InputError("a robust witness is for `fused` and `fused-nograph`")
        return evidence
    if (choice is False and is_asked) or (choice is True and options.robust_witness is None):
        raise InputError("`evidence` and `robust_witness` or `certified` contradict each other")
    is_usual = options.detector == "fused" and not options.time_budget
    is_cheap = settings is not None and is_wanted(settings, reference)
    is_used = is_asked or choice is True or (is_cheap and (is_usual if choice is None else choice))
    return evidence | {"robust-witness": bool(is_used)}


def _most_checked(sample: Table, options: Options) -> int:
    """A time budget is not spent on measuring accuracy."""
    return FEWEST_IMAGES if options.time_budget else options.most_measured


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


def identity_of(fitting: Fitting, options: Options, robust: nn.Module | None) -> list[object]:
    """What decides a fit's steps, beside its images."""
    extractor, shape = fitting.extractor, image_shape(fitting.sample)
    networks: list[nn.Module | None] = [
        extractor.model,
        *([extractor.witness.network] if extractor.witness else []),
    ]
    if robust is not None:
        networks.append(wrap(robust, **witness_preprocessing(extractor.model)))
    networks += [a.surrogate(extractor.model) for a in fitting.attacks if a.entry.is_transfer]
    outputs = [
        make_probes(network, shape)["logits"].tobytes()
        for network in networks
        if network is not None
    ]
    settings = options.model_dump(exclude={"time_budget", "resume", "classes", "among"})
    settings["attacks"] = [attack.entry.model_dump() for attack in fitting.attacks]
    return [outputs, settings, sorted(extractor.needs), extractor.heatmap_depth, fitting.eps]
