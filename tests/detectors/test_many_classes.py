from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from relgraph import UndefinedDetectorError
from relgraph.data.split import Part
from relgraph.detectors.built_in import DEFAULT_DETECTORS
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.sets import Role
from relgraph.detectors.fitting import fit_detector
from relgraph.graphs.settings import GraphSettings
from relgraph.runtime import seeded
from relgraph.storage.tables import MemoryTable
from relgraph.views.settings import View
from tests.memory import peak_growth
from tests.stages import create_detector, input_set


@cache
def sets_at(depth):
    """A ResNet-18's 512 × 1,000 last layer, and sets with fewer images than classes."""
    with seeded(0):
        model = nn.Sequential(
            nn.Conv2d(1, 512, 4, bias=False), nn.Flatten(), nn.ReLU(), nn.Linear(512, 1000, False)
        ).eval()
        images = {
            Role.CLEAN: torch.rand(700, 1, 4, 4) ** 6,
            Role.ATTACKED: torch.rand(300, 1, 4, 4) ** 3,
        }
    graph, views = GraphSettings(depth=depth, keep=0.01), [View(kind="noise")]
    extractor, sets = EvidenceExtractor(model, {"graphs", "views", "texture"}, graph, views), []
    parts = np.repeat([Part.FIT, Part.REFERENCE, Part.CALIBRATION], [300, 300, 100])
    for role, evidence in zip(images, map(extractor, images.values()), strict=True):
        known = {
            "label": evidence.table.read("prediction"),
            "source_id": np.arange(700),
            "part": parts,
        }
        sets.append(input_set(role, evidence, MemoryTable(known)))
    return sets


def test_the_measure_sees_torchs_memory():
    assert peak_growth(lambda: torch.ones(10**8).sum())[1] > 300e6


@pytest.mark.parametrize("depth", ["head", "all"])
@pytest.mark.parametrize("name", DEFAULT_DETECTORS)
def test_every_detector_fits_in_bounded_memory_at_every_depth(name, depth):
    detector, sets = create_detector(name), sets_at(depth)
    reference = sets[0].evidence.part(Part.REFERENCE).table
    try:
        fitted, peak = peak_growth(lambda: fit_detector(detector, sets, reference, 0))
    except UndefinedDetectorError:
        assert name == "wsr1"
        return
    # Dense outer edges alone would take 1,200 MB.
    assert peak < 400e6 and len(np.unique(fitted.calibration)) > 1
