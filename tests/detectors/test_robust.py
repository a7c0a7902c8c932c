"""Interval bounds and the veto, against exhaustive search and literal formulas."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from relgraph.attacks.engine.losses import log_odds
from relgraph.data.decoding.steps import Fit, Grayscale, Resize, ToTensor, apply_steps
from relgraph.detectors.fused.veto import doubts_of, fit_veto, veto_scores
from relgraph.detectors.robust.bounds import lead_bounds
from relgraph.detectors.robust.networks import small_network
from relgraph.detectors.robust.witness import RobustWitness
from relgraph.runtime import seeded


def random_witness(shape, sides, seed):
    with seeded(seed):
        network = small_network(shape, 3, sides)
        for layer in (each for each in network if hasattr(each, "running_var")):
            nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
            layer.running_mean.normal_(0, 0.2), layer.running_var.uniform_(0.2, 1)
    return RobustWitness(network, "certified", 0.1, {"for_photos": False}).ready(
        torch.device("cpu")
    )


@given(st.integers(0, 10**6), st.sampled_from([(2, 2), (1, 2)]), st.integers(0, 2))
def test_no_8_bit_image_in_the_box_has_lower_odds_than_the_bound(seed, sides, levels):
    witness = random_witness((1, 2, 2), sides, seed)
    pixels = torch.tensor(np.random.default_rng(seed).choice([0, 1, 90, 200, 255], (1, 1, 2, 2)))
    changes = torch.tensor(list(itertools.product(range(-levels, levels + 1), repeat=4)))
    logits = witness((pixels + changes.view(-1, 1, 2, 2)).clamp(0, 255) / 255)
    for label in torch.arange(3).split(1):
        bound = witness.least_odds(pixels / 255, label, levels / 255)
        lowest = log_odds(logits, label.expand(len(logits))).min()
        assert bound <= lowest and (levels or bound > lowest - 0.05)
        for wrong in set(range(3)) - {int(label)}:
            assert doubts_of(logits, torch.full((len(logits),), wrong)).min() >= bound


def test_the_bounds_are_those_of_literal_interval_arithmetic():
    network = random_witness((2, 6, 6), (6, 6), 0).network
    box = lower, upper = (centre := torch.rand(1, 2, 6, 6).double()) - 0.01, centre + 0.02
    for layer in network[:-1]:
        if isinstance(layer, nn.ReLU):
            lower, upper = lower.relu(), upper.relu()
            continue
        offset = layer(0 * lower)
        matrix = torch.autograd.functional.jacobian(layer, lower).reshape(offset.numel(), -1)
        ends = torch.stack([matrix * lower.flatten(), matrix * upper.flatten()])
        lower, upper = (offset + own.sum(1).view_as(offset) for own in ends.aminmax(dim=0))
    weights, biases = (values[1] - values for values in (network[-1].weight, network[-1].bias))
    expected = torch.minimum(weights * lower, weights * upper).sum(1) + biases
    torch.testing.assert_close(lead_bounds(network, *box, torch.tensor([1]))[0], expected)


def fitted_veto(attacked_score, least_odds, most=1):
    """Clean scores and doubts are unrelated, and only the learner sees the attacks."""
    scores, doubts = torch.randn(2, 8000)
    adversarial = torch.arange(8000) >= 6000
    scores[adversarial] = attacked_score + 0.3 * scores[adversarial]
    fitted = fit_veto(scores, doubts, least_odds, ~adversarial, ~adversarial, adversarial, most)
    return fitted, scores[:6000], veto_scores(doubts, fitted)[:6000]


def test_the_share_goes_to_whichever_stops_more_and_is_kept():
    fitted, learnt, vetoes = fitted_veto(9, 2 + torch.randn(8000))
    threshold = learnt.maximum(vetoes).quantile(0.95)
    assert fitted["veto/share"] >= 0.9
    assert abs((vetoes > threshold).float().mean() - 0.05 * fitted["veto/share"]) < 0.003
    assert fitted_veto(2, torch.full((8000,), -9.0))[0]["veto/share"] == pytest.approx(0.5)
    assert fitted_veto(9, 2 + torch.randn(8000), 0.8)[0]["veto/share"] == pytest.approx(0.8)


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=50))
def test_a_vetos_score_never_falls_as_its_doubt_rises(values):
    with seeded(0):
        fitted = fitted_veto(3, torch.randn(8000))[0]
    doubts = torch.cat([torch.tensor(values), fitted["veto/doubts"]]).sort().values
    assert (veto_scores(doubts, fitted).diff() >= 0).all()


@pytest.mark.parametrize("size", [3, 7, 8, 13, 31])
@pytest.mark.parametrize(
    "make",
    [
        *(
            lambda n, i=i: [Resize(size=n, interpolation=i)]
            for i in ("bilinear", "bicubic", "lanczos", "hamming", "box")
        ),
        lambda n: [Fit(size=n)],
        lambda n: [ToTensor(), Resize(size=n, interpolation="bicubic", antialias=False)],
        lambda n: [ToTensor(), Resize(size=n, interpolation="bicubic")],
    ],
)
def test_no_change_to_a_file_spreads_further_than_its_bound(make, size):
    def made(pixels):
        image, bound = apply_steps(make(size), Image.fromarray(np.float32(pixels)), 1.0)
        return np.asarray(image).ravel(), bound

    # The worst change to an output follows the signs of its weights.
    responses = [made(impulse.reshape(9, 9)) for impulse in 255 * np.eye(81)]
    scale = made(np.full((9, 9), 255))[0]
    assert (sum(abs(values) for values, _ in responses) / scale).max() <= responses[0][1]


def test_steps_that_change_nothing_spread_nothing():
    image = Image.new("RGB", (9, 9))
    assert apply_steps([Fit(size=9), Resize(size=9), ToTensor()], image, 0.1)[1] == 0.1
    assert apply_steps([Grayscale()], image, 0.1)[1] > 0.1 + 1 / 255
