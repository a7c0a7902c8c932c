"""Each detector, fitted in memory on the small model of digits."""

from dataclasses import replace
from functools import cache

import numpy as np

from relgraph import GraphExtractor, plugins
from relgraph.attacks.checked import run_attack
from relgraph.attacks.gradient import Pgd
from relgraph.data.split import Part
from relgraph.detectors.inputs import Reference
from relgraph.detectors.registry import DETECTORS
from relgraph.detectors.running import Prepared
from relgraph.detectors.screen import Analyser, Screen
from relgraph.storage.tables import Beside, MemoryTable
from relgraph.views.settings import View
from tests.stages import digit_model

EPS = 0.2
VIEWS = [View(kind="blur"), View(kind="median")]


def analyser():
    return Analyser(GraphExtractor(digit_model()[0], "all"), VIEWS, b"key")


@cache
def screen_of(name):
    model, images, labels = digit_model()
    detector = plugins.load(DETECTORS[name])()

    def analysed(rows, given):
        known = {
            "label": labels.numpy()[rows],
            "source_id": rows,
            "part": np.full(len(rows), Part.FIT),
        }
        return Beside(analyser()(given, detector), MemoryTable(known))

    reference, fit, calibration = (
        analysed(r, images[r]) for r in np.split(np.arange(900), [250, 700])
    )
    attacked = run_attack(Pgd(eps=EPS), model, images[250:700], labels[250:700])
    copies = analysed(np.arange(250, 700)[attacked.success], attacked.images[attacked.success])
    layout = analyser().extractor(images[:1]).layout
    prepared = Prepared(detector, detector.prepare(Reference.read(reference), 0), layout, model)
    fitted = detector.fit(prepared.examples([fit, copies])([1]), 0)
    return Screen(
        analyser(), prepared, fitted, prepared.score(prepared.measure(calibration), fitted)
    )


def screen_on(screen, model):
    """The same fit, for a copy of its model."""
    own = replace(screen.analyser, extractor=GraphExtractor(model, "all"))
    return replace(screen, analyser=own, prepared=replace(screen.prepared, model=model))
