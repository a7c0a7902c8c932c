"""Each detector, fitted in memory on the small model of digits."""

import copy
from functools import cache
from typing import get_args

import numpy as np

from relgraph.attacks.checked import run_attack
from relgraph.attacks.drawn.changes import draw_changes
from relgraph.attacks.methods.gradient import Pgd
from relgraph.data.split import Part
from relgraph.detectors.built_in import DETECTORS, WITHOUT_SURROGATE, EvidenceKind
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

SMOOTH = DETECTORS.keys() - WITHOUT_SURROGATE - {"wsr1"}  # which is undefined here


def extractor_for(name, model=None):
    model, needs = model or digit_model()[0], detector_for(name).needs
    witness = Witness(copy.deepcopy(_witness().network).to(device_of(model)), "trained")
    extractor = EvidenceExtractor(model, needs, GraphSettings(), VIEWS, b"key", witness)
    return extractor.for_images_of((1, 8, 8))


def detector_for(name):
    """`fused` reads every kind of evidence that this model has."""
    if name == "fused":
        return Fused(evidence={kind: kind != "grad-cam" for kind in get_args(EvidenceKind)})
    return create_detector(name)


@cache
def _witness():
    model, images, labels = digit_model()
    reference = MemoryTable({"image": images[:250].numpy(), "label": labels[:250].numpy()})
    return choose_witness("trained", model, reference, 0)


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
