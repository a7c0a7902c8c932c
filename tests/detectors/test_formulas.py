import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score

from relgraph.detectors.baselines.controls import Margin
from relgraph.detectors.baselines.lid import Lid
from relgraph.detectors.baselines.mahalanobis import Mahalanobis
from relgraph.detectors.baselines.rsa import Rsa
from relgraph.detectors.evidence.inputs import Examples, Inputs, Reference
from relgraph.detectors.evidence.sets import Evidence
from relgraph.detectors.statistics import conformal
from relgraph.detectors.statistics.logistic import fit_logistic, logistic_score
from relgraph.detectors.statistics.ranking import auroc
from relgraph.runtime.filters import median_filter
from relgraph.storage.tables import MemoryTable

RNG = np.random.default_rng(0)
LABELS = np.arange(90) % 3 * 2
LAYER = (RNG.normal(size=(90, 5)) + LABELS[:, None]) * [1, 2, 3, 1, 0]  # with a dead unit
POINTS = RNG.normal(size=(7, 5)) + 2
MEANS = np.array([LAYER[c == LABELS].mean(0) for c in (0, 2, 4)])


def measure(detector):
    prepared = detector.prepare(Reference([LAYER], LABELS), 0)
    inputs = Inputs(Evidence(MemoryTable({"layer_0": POINTS, "logits": POINTS})), ())
    return detector.measure(inputs, prepared)[:, 0], prepared


def test_lid():
    nearest = np.sort(np.linalg.norm(POINTS[:, None] - LAYER, axis=2))[:, :20]
    np.testing.assert_allclose(measure(Lid())[0], -20 / np.log(nearest / nearest[:, -1:]).sum(1))


def test_mahalanobis():
    covariance = LedoitWolf(assume_centered=True).fit(LAYER - MEANS[LABELS // 2])
    expected = np.sqrt(np.min([covariance.mahalanobis(POINTS - mean) for mean in MEANS], axis=0))
    np.testing.assert_allclose(measure(Mahalanobis())[0], expected, rtol=1e-5)


def test_rsa():
    found, prepared = measure(Rsa(dimensions=1))
    for point, score in zip(POINTS, found, strict=True):
        votes = [
            np.linalg.norm((MEANS - point) @ p, axis=1).argmin() for p in prepared["0/projections"]
        ]
        assert score == 1 - np.bincount(votes).max() / 8
    assert found.any()


def test_margin():
    np.testing.assert_allclose(measure(Margin())[0], [sorted(p)[-2] - max(p) for p in POINTS])


@pytest.mark.parametrize("window", [2, 3, 4])
def test_the_median_filter_is_scipys(window):
    images = torch.rand(2, 3, 7, 9)
    expected = ndimage.median_filter(images, (1, 1, window, window), mode="nearest")
    np.testing.assert_array_equal(median_filter(images, window), expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_logistic_regression_finds_a_tiny_feature_among_constant_and_huge_ones(container):
    attacks = np.arange(400) % 2
    features = np.c_[
        (attacks + 0.2 * RNG.normal(size=400)) * 1e-5, np.zeros(400), RNG.normal(size=400) * 1e4
    ]
    examples = Examples(
        container(features), attacks, attacks, attacks > 0, attacks, np.arange(400) // 2, 2
    )
    scores = logistic_score(container(features), fit_logistic(examples))
    assert auroc(scores[::2], scores[1::2]) > 0.99


SCORES = st.lists(st.integers(0, 12), min_size=1, max_size=120).map(np.array)


@given(SCORES, SCORES)
def test_auroc_is_scikit_learns(negatives, positives):
    truth = [0] * len(negatives) + [1] * len(positives)
    assert auroc(negatives, positives) == pytest.approx(
        roc_auc_score(truth, [*negatives, *positives])
    )


@given(SCORES, SCORES, st.sampled_from([0.01, 0.05, 0.1, 0.3]))
def test_p_values_and_the_threshold_agree_with_the_definition(calibration, scores, rate):
    expected = [(1 + (calibration >= s).sum()) / (len(calibration) + 1) for s in scores]
    found = conformal.p_values(calibration, scores)
    assert found.tolist() == expected
    np.testing.assert_array_equal(found <= rate, scores > conformal.threshold(calibration, rate))
    assert (conformal.p_values(calibration, [99]) <= rate) == (
        len(calibration) >= conformal.images_needed(rate)
    )


def test_false_alarms_fall_in_their_interval():
    low, high = conformal.expected_false_alarms(300, 600, 0.05)
    shares = np.array(
        [np.mean(conformal.p_values(RNG.random(300), RNG.random(600)) <= 0.05) for _ in range(3000)]
    )
    assert 0.985 < np.mean((low <= shares) & (shares <= high)) < 0.998
