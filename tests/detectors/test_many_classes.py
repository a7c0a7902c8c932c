import tracemalloc
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from relgraph import GraphExtractor, UndefinedDetectorError, plugins
from relgraph.detectors.inputs import Reference
from relgraph.detectors.registry import DETECTORS
from relgraph.detectors.running import Prepared
from relgraph.detectors.screen import Analyser
from relgraph.runtime import seeded
from relgraph.storage.tables import Beside, MemoryTable
from relgraph.views.settings import View


@cache
def analysed(depth):
    """A ResNet-18's 512 × 1,000 last layer, and sets with fewer images than classes."""
    with seeded(0):
        model = nn.Sequential(
            nn.Conv2d(1, 512, 4, bias=False), nn.Flatten(), nn.ReLU(), nn.Linear(512, 1000, False)
        ).eval()
        sets = [torch.rand(300, 1, 4, 4) ** power for power in (6, 6, 3)]
    analyser, tables = Analyser(GraphExtractor(model, depth, 0.01), [View(kind="noise")], b""), []
    for images in sets:
        table = analyser(images, plugins.load(DETECTORS["stability"])())
        known = {
            "label": table.read("prediction"),
            "source_id": np.arange(300),
            "image": images.numpy(),
        }
        tables.append(Beside(table, MemoryTable(known)))
    return model, analyser.extractor(sets[0][:1]).layout, tables


@pytest.mark.parametrize("depth", ["head", "all"])
@pytest.mark.parametrize("name", DETECTORS)
def test_every_detector_fits_in_bounded_memory_at_every_depth(name, depth):
    model, layout, (reference, clean, attacked) = analysed(depth)
    detector = plugins.load(DETECTORS[name])()
    tracemalloc.start()
    try:
        prepared = Prepared(detector, detector.prepare(Reference.read(reference), 0), layout, model)
        fitted = detector.fit(prepared.examples([clean, attacked])([1]), 0)
        scores = prepared.score(prepared.measure(reference), fitted)
        peak = tracemalloc.get_traced_memory()[1]
    except UndefinedDetectorError:
        assert name == "wsr1"
        return
    finally:
        tracemalloc.stop()
    # Dense outer edges alone would take 1,200 MB.
    assert peak < 250e6 and len(np.unique(scores)) > 1
