import numpy as np
import pytest
import torch

from relgraph import GraphExtractor
from relgraph.adaptive import queries
from relgraph.adaptive.inputs import SmoothInputs
from relgraph.adaptive.smooth_graphs import SmoothGraphs
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.graphs.settings import GraphSettings
from relgraph.models.networks import cnn, dense_head
from relgraph.views.settings import STATISTICS
from tests.adaptive.fits import EPS, SMOOTH, attack, defence_of, evasion, extractor_for, fit_of
from tests.stages import digit_model


@pytest.mark.parametrize("name", sorted(SMOOTH))
def test_knowing_the_detector_helps_against_each_one(name):
    found = attack(defence := defence_of(name, 0.2), 30, 255, eps=EPS, steps=20, targets=1)
    unaware = evasion(defence, found, "unaware")
    assert evasion(defence, found) >= unaware + 0.25 * (1 - unaware)
    passed = found["unaware_score"] <= defence.fitted.threshold
    assert (found["adaptive_score"][passed] <= defence.fitted.threshold).all()


@pytest.mark.parametrize("name", ["lr-degree", "fused"])
def test_evasion_rises_with_eps_to_all(name):
    defence = defence_of(name, 0.05)
    small, medium, unbounded = (
        evasion(defence, attack(defence, 20, 255, eps=eps, steps=15, targets=2))
        for eps in (0.04, 0.15, 1)
    )
    assert small < medium <= unbounded == 1


def test_evasion_rises_with_steps_targets_and_restarts():
    defence, little = defence_of("mahalanobis", 0.2), {"steps": 2, "targets": 1}
    changes = {}, {"steps": 30}, {"targets": 9}, {"restarts": 6}
    least, *more = (evasion(defence, attack(defence, 60, eps=0.15, **little | c)) for c in changes)
    assert min(more) > least


@pytest.mark.parametrize("attacker", ["file", "source", "queries"])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.3), ("l2", 1.8), ("patch", 5)])
def test_copies_keep_to_the_budget_and_the_grid(attacker, norm, eps):
    defence = defence_of("mahalanobis", 0.05)
    own = defence_of("lid", 0.05) if attacker == "source" else None
    found = attack(
        defence, 20, 255, own, attacker=attacker, norm=norm, eps=eps, steps=15, queries=300
    )
    changes = found["image"] - digit_model()[1][900:920].numpy()
    np.testing.assert_allclose(found["image"] * 255, (found["image"] * 255).round(), atol=1e-4)
    if norm == "patch":
        assert all(np.ptp(np.argwhere(each), axis=0).max() < eps for each in changes if each.any())
    else:
        order = {"linf": np.inf, "l2": 2}[norm]
        assert np.linalg.norm(changes.reshape(20, -1), order, 1).max() <= eps + 1e-5
    assert evasion(defence, found) > evasion(defence, found, "unaware")


def test_the_attacker_with_queries_keeps_to_their_number(monkeypatch):
    counts, real = [], queries.predict_logits
    monkeypatch.setattr(queries, "predict_logits", lambda *a: counts.append(len(a[1])) or real(*a))
    attack(defence_of("lid", 0.05), 1, attacker="queries", eps=0.01, queries=41)
    assert counts == [1] * 41


@pytest.mark.parametrize("kind", ["occlusion", "grad-cam"])
def test_the_gradient_knows_that_the_hidden_window_can_move(kind):
    model = cnn((1, 32, 32), 3).eval()
    extractor = EvidenceExtractor(model, {kind}, GraphSettings()).for_images_of((1, 32, 32))
    images = torch.rand(4, 1, 32, 32)
    looked = extractor.look(kind, tracked := images.clone().requires_grad_())
    torch.testing.assert_close(looked, extractor.look(kind, images), atol=1e-4, rtol=1e-3)
    (gradient,) = torch.autograd.grad(looked[:, -1].sum(), tracked)
    after = extractor.look(kind, images - 0.01 * gradient.sign())
    assert after[:, -1].sum() < looked[:, -1].sum()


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


@pytest.mark.parametrize("name", sorted(SMOOTH - {"wsr2", "rsa", "squeeze", "beyond"}))
def test_a_surrogate_is_the_score_itself_but_for_a_constant(name):
    """The others count votes or choose among options, which has no gradient."""
    fitted, extractor, images = fit_of(name), extractor_for(name), digit_model()[1][900:908]
    smooth = SmoothInputs(extractor, images, np.random.default_rng(0))
    found = fitted.detector.surrogate(smooth, fitted.prepared, fitted.state).detach().numpy()
    scores = fitted.score(extractor(images))
    np.testing.assert_allclose(found - found[0], scores - scores[0], atol=2e-3)
