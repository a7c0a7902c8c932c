"""Each detector, fitted in memory on the small model of digits."""

import copy
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import torch
from torch import nn

from relgraph.adaptive.defence import Defence
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.adaptive.trial import Trial
from relgraph.attacks.checked import run_attack
from relgraph.attacks.drawn.changes import draw_changes
from relgraph.attacks.methods.gradient import Pgd
from relgraph.data.split import Part
from relgraph.detectors.baselines.beyond import Beyond
from relgraph.detectors.built_in import DETECTORS, EvidenceKind
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.sets import Role
from relgraph.detectors.fitting import fit_detector
from relgraph.detectors.fused.detector import Fused
from relgraph.detectors.witness.choice import choose_witness
from relgraph.detectors.witness.networks import Witness
from relgraph.graphs.settings import GraphSettings
from relgraph.runtime import device_of, seeded
from relgraph.storage.tables import MemoryTable
from relgraph.views.settings import View
from tests.stages import create_detector, digit_model, input_set

EPS = 0.2
VIEWS = [View(kind="blur"), View(kind="median")]

SMOOTH = DETECTORS.keys() - {"wsr1"}  # which is undefined here


def extractor_for(name, model=None):
    model, needs = model or digit_model()[0], detector_for(name).needs
    witness = Witness(copy.deepcopy(_witness().network).to(device_of(model)), "trained")
    extractor = EvidenceExtractor(
        model,
        needs,
        GraphSettings(),
        VIEWS,
        b"key",
        witness,
        second_model=_second_model(device_of(model)),
    )
    return extractor.for_images_of((1, 8, 8))


def detector_for(name):
    """`fused` reads every kind of evidence that this model has, and has no veto."""
    if name == "fused":
        return Fused(
            evidence={
                kind: kind not in ("grad-cam", "robust-witness") for kind in get_args(EvidenceKind)
            }
        )
    return Beyond(neighbours=4) if name == "beyond" else create_detector(name)


@cache
def _witness():
    model, images, labels = digit_model()
    reference = MemoryTable({"image": images[:250].numpy(), "label": labels[:250].numpy()})
    return choose_witness("trained", model, reference, 0)


def _second_model(device):
    """A classifier by class means in the witness's features."""
    _, images, labels = digit_model()
    features, head = _witness()(images[:250]), nn.Linear(128, 10).requires_grad_(False)
    head.weight.copy_(torch.stack([features[labels[:250] == c].mean(0) for c in range(10)]) / 10)
    head.bias.copy_(-5 * head.weight.square().sum(1))
    return nn.Sequential(copy.deepcopy(_witness().network), head).eval().to(device)


def defence_of(name, fpr, model=None):
    return Defence(replace(fit_of(name), fpr=fpr), extractor_for(name, model))


def attack(defence, count, levels=None, own=None, **settings):
    """On so many of the digits that no fit has seen."""
    _, images, labels = digit_model()
    unseen = MemoryTable({"image": images[900:].numpy(), "label": labels[900:].numpy()})
    trial = Trial(defence, AdaptiveSettings(**settings), levels, unseen, own)
    return trial(unseen.select(slice(count)), (0,))


def evasion(defence, found, kind="adaptive"):
    return (found[f"{kind}_score"] <= defence.fitted.threshold)[found["source_correct"]].mean()


@cache
def fit_of(name):
    model, images, labels = digit_model()
    extractor, parts = extractor_for(name), np.repeat([1, 2, 3], [250, 450, 200])
    known = MemoryTable({"label": labels.numpy(), "source_id": np.arange(900), "part": parts})
    attacked = run_attack(Pgd(eps=EPS), model, images[250:700], labels[250:700])
    fooled = 250 + np.flatnonzero(attacked.success)
    clean = input_set(Role.CLEAN, extractor(images[:900]), known)
    copies = input_set(
        Role.ATTACKED, extractor(attacked.images[attacked.success]), known.select(fooled)
    )
    reference = clean.evidence.part(Part.REFERENCE).table
    sets = [clean, copies]
    if "drawn" in extractor.needs:
        with seeded(0):
            changed = extractor(draw_changes(images[250:700], None))
        sets.append(input_set(Role.HARMLESS, changed, known.select(slice(250, 700))))
    return fit_detector(detector_for(name), sets, reference, 0)
