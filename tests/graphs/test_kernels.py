"""The CPU's relevance kernels, in float32, against the same layers in torch and float64."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from relgraph import GraphExtractor
from relgraph.graphs.compiled import running


@pytest.fixture(scope="module", autouse=True)
def kernels_on_any_processor():
    with mock.patch("relgraph.graphs.relevance.cpu.sharing._HAS_WIDE_REGISTERS", True):
        yield


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=60)
@given(
    widths=st.tuples(*[st.sampled_from([1, 3, 9, 16, 64, 70, 130])] * 2),
    kernel=st.sampled_from([1, 2, 3, (1, 3), (5, 2)]),
    geometry=st.sampled_from(
        [(1, 0, 1), (1, "same", 1), (2, 1, 1), ((1, 2), (2, 1), 1), (1, 2, 2)]
    ),
    sides=st.sampled_from([(1, 1), (2, 3), (5, 5), (13, 11)]),
    activation=st.sampled_from([nn.ReLU(), nn.Tanh()]),
    rule=st.sampled_from([{"alpha": 1}, {"alpha": 2}, {"rule": "gamma", "gamma": 0.3}]),
    seed=st.integers(0, 2**16),
)
def test_edges_and_heatmaps_equal_torchs(widths, kernel, geometry, sides, activation, rule, seed):
    torch.manual_seed(seed)
    conv = nn.Conv2d(*widths, kernel, *geometry)
    spare = np.subtract(
        conv.dilation * np.subtract(conv.kernel_size, 1),
        0 if geometry[1] == "same" else 2 * np.array(conv.padding),
    )
    images = activation(torch.randn(3, widths[0], *np.maximum(sides, spare + 1)))
    model = nn.Sequential(conv, activation, nn.Conv2d(widths[1], 20, 1), activation)
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(20, 3)])
    found, expected = (
        GraphExtractor(m, "all", 1.0, **rule) for m in (model, copy.deepcopy(model).double())
    )
    for read in (lambda e: e(images).to_scipy(2).toarray(), lambda e: e.input_relevance(images)):
        np.testing.assert_allclose(read(found), exact := read(expected), 0, 2e-4 * abs(exact).max())


@pytest.mark.parametrize("has_openmp", [True, False])
def test_threads_do_all_the_work_once_and_pass_errors_on(has_openmp, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if not has_openmp:
        monkeypatch.setattr(running, "_openmp", lambda: None)
    done = []
    running.in_threads(lambda start, stop: done.extend(range(start, stop)), 50, 7)
    assert sorted(done) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        running.in_threads(lambda start, stop: 1 / start, 50, 7)
