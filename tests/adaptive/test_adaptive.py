import numpy as np
import pytest
import torch

from relgraph import GraphExtractor
from relgraph.adaptive.attack import evade
from relgraph.adaptive.inputs import SmoothInputs
from relgraph.adaptive.smooth_graphs import SmoothGraphs
from relgraph.attacks.checked import judge, run_attack
from relgraph.attacks.gradient import Pgd
from relgraph.detectors.registry import DETECTORS
from relgraph.models.networks import dense_head
from relgraph.views.names import STATISTICS
from tests.adaptive.screens import EPS, analyser, screen_of
from tests.stages import digit_model


def success(screen, eps, adaptive=True, steps=30, fpr=0.2):
    model, images, labels = digit_model()
    rows = 900 + np.flatnonzero(model(images[900:]).argmax(1) == labels[900:])[:40]
    images, labels = images[rows], labels[rows]
    copies = run_attack(Pgd(eps=eps), model, images, labels).images
    if adaptive:
        copies = evade(screen, images, labels, eps, steps, 1, fpr, np.random.default_rng(0))
    outcome = judge(model, images, copies, labels, "")
    assert outcome.linf.max() <= eps + 1e-6
    return np.mean(outcome.success.numpy() & (screen.p_values(screen.score(copies)[1]) > fpr))


@pytest.mark.parametrize("name", sorted(DETECTORS.keys() - {"wsr1"}))  # which is undefined here
def test_knowing_the_detector_helps_against_each_one(name):
    screen = screen_of(name)
    unaware = success(screen, EPS, adaptive=False)
    assert success(screen, EPS) >= unaware + 0.25 * (1 - unaware)


@pytest.mark.parametrize("name", ["lr-degree", "fused"])
def test_success_rises_with_eps_to_nearly_all(name):
    small, medium, unbounded = (
        success(screen_of(name), eps, steps=60, fpr=0.05) for eps in (0.05, 0.12, 1)
    )
    assert small < medium < unbounded and unbounded >= 0.9


@pytest.mark.parametrize("depth", ["head", "all"])
def test_smooth_graphs_have_the_exact_values(depth):
    model, images, _ = digit_model()
    for extractor, inputs in [
        (GraphExtractor(model, depth, 0.05), images[:6].clone()),
        (GraphExtractor(dense_head([70, 90, 80, 3], "tanh"), keep=0.2), torch.randn(6, 70)),
    ]:
        smooth, exact = SmoothGraphs(extractor, inputs.requires_grad_()), extractor(inputs)
        for name in ("degree", "importance", "outer_edges"):
            values = getattr(smooth, name)
            np.testing.assert_allclose(values.detach(), getattr(exact, name), rtol=1e-5)
            (gradient,) = torch.autograd.grad(
                (values * torch.randn_like(values)).sum(), inputs, retain_graph=True
            )
            assert gradient.isfinite().all() and gradient.any()


def test_smooth_view_statistics_have_the_exact_values():
    images = digit_model()[1][:6]
    smooth = SmoothInputs(analyser(), images, np.random.default_rng(0))
    exact = analyser()(images, screen_of("stability").prepared.detector)
    for name in STATISTICS:
        np.testing.assert_allclose(
            smooth.view_statistic(name).detach(), exact.read(f"view_{name}"), atol=1e-4
        )
