import typing

import numpy as np
import pytest
import torch
from scipy import ndimage

from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.graphs.settings import GraphSettings
from relgraph.runtime import filters
from relgraph.views.drawing import draw_views, keyed_generators
from relgraph.views.settings import Kind, View
from tests.reference.dense import as_dict
from tests.stages import digit_model


def draw(images, kind, key=b"key"):
    return next(draw_views(images, [View(kind=kind)], keyed_generators(images, key)))


@pytest.mark.parametrize("kind", typing.get_args(Kind))
def test_a_view_depends_on_the_key_and_the_image_alone(kind):
    images = torch.rand(8, 3, 12, 20)
    view = draw(images, kind)
    assert view.shape == images.shape and 0 <= view.min() <= view.max() <= 1
    assert not torch.allclose(view, images)
    torch.testing.assert_close(draw(images[5:6], kind)[0], view[5])
    assert torch.equal(draw(images, kind, b"other"), view) != (
        kind in ("shift", "rotate", "zoom", "noise")
    )


def test_the_filters_are_scipys():
    images = torch.rand(1, 2, 9, 14)
    blurred = ndimage.gaussian_filter(images, (0, 0, 0.7, 0.7), mode="nearest", radius=2)
    np.testing.assert_allclose(filters.gaussian_blur(images, 0.7), blurred, atol=1e-6)
    shifted = ndimage.shift(images, (0, 0, 2, -1), order=0, mode="nearest")
    np.testing.assert_allclose(
        filters.warp(images, torch.tensor([[[1, 0, 1], [0, 1, -2.0]]])), shifted, atol=1e-5
    )


@pytest.mark.usefixtures("either_path")
def test_the_comparison_equals_a_literal_one():
    model, images, _ = digit_model()
    views, images = [View(kind="blur"), View(kind="mirror")], images[:3]
    extractor = EvidenceExtractor(model, {"graphs", "views"}, GraphSettings(), views)
    own, mirrored = extractor.graphs(images), extractor.graphs(images.flip(-1))
    found = extractor(images).statistics()
    for image, layer in np.ndindex(3, own.layout.n_measured_layers):
        nodes = range(*own.layout.starts[layer : layer + 2])
        first, second = (
            {edge for edge in as_dict(g, image) if edge[0] in nodes} for g in (own, mirrored)
        )
        overlap = 2 * len(first & second) / (len(first) + len(second))
        assert found["view_edge_overlap"][image, 1, layer] == pytest.approx(overlap, abs=1e-5)
        a, b = own.degree[image, nodes], mirrored.degree[image, nodes]
        distance = np.sum((a - b) ** 2) / np.sum(a**2 + b**2)
        assert found["view_degree_distance"][image, 1, layer] == pytest.approx(distance, abs=1e-5)
