from dataclasses import replace

import numpy as np
import pytest
import torch

from relgraph import GraphExtractor
from relgraph.adaptive.attack import evade
from relgraph.adaptive.inputs import SmoothInputs
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.adaptive.smooth_graphs import SmoothGraphs
from relgraph.attacks.checked import judge, run_attack
from relgraph.attacks.methods.gradient import Pgd
from relgraph.attacks.threat import Threat
from relgraph.models.networks import dense_head
from relgraph.views.settings import STATISTICS
from tests.adaptive.fits import EPS, SMOOTH, extractor_for, fit_of
from tests.stages import digit_model


def success(name, eps, adaptive=True, steps=30, fpr=0.2):
    model, images, labels = digit_model()
    rows = 900 + np.flatnonzero(model(images[900:]).argmax(1) == labels[900:])[:40]
    images, labels = images[rows], labels[rows]
    fitted, extractor, threat = replace(fit_of(name), fpr=fpr), extractor_for(name), Threat(eps=eps)
    copies = run_attack(Pgd(eps=eps), model, images, labels).images
    if adaptive:
        copies = evade(
            fitted,
            extractor,
            threat,
            images,
            labels,
            AdaptiveSettings(against=name, eps=eps, steps=steps),
            np.random.default_rng(0),
        )
    outcome = judge(threat, model, images, copies, labels, "")
    assert (copies - images).abs().max() <= eps + 1e-6
    return np.mean(
        outcome.success.numpy() & ~fitted.flags(extractor.predict_and_score(fitted, [copies])[1])
    )


@pytest.mark.parametrize("name", sorted(SMOOTH))
def test_knowing_the_detector_helps_against_each_one(name):
    unaware = success(name, EPS, adaptive=False)
    assert success(name, EPS) >= unaware + 0.25 * (1 - unaware)


@pytest.mark.parametrize("name", ["lr-degree", "fused"])
def test_success_rises_with_eps_to_nearly_all(name):
    small, medium, unbounded = (success(name, eps, steps=60, fpr=0.05) for eps in (0.05, 0.12, 1))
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
    smooth = SmoothInputs(extractor_for("stability"), images, np.random.default_rng(0))
    exact = extractor_for("stability")(images).table
    for name in STATISTICS:
        np.testing.assert_allclose(
            smooth.view_statistic(name).detach(), exact.read(f"view_{name}"), atol=1e-4
        )


@pytest.mark.parametrize("name", sorted(SMOOTH - {"wsr2", "rsa", "squeeze"}))
def test_a_surrogate_is_the_score_itself_but_for_a_constant(name):
    """The others count votes or choose among options, which has no gradient."""
    fitted, extractor, images = fit_of(name), extractor_for(name), digit_model()[1][900:908]
    smooth = SmoothInputs(extractor, images, np.random.default_rng(0))
    found = fitted.detector.surrogate(smooth, fitted.prepared, fitted.state).detach().numpy()
    scores = fitted.score(extractor(images))
    np.testing.assert_allclose(found - found[0], scores - scores[0], atol=2e-3)
