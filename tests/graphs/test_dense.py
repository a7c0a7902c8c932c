import copy
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from zennit.attribution import Gradient
from zennit.composites import LayerMapComposite
from zennit.rules import AlphaBeta, Pass
from zennit.types import Activation, Linear

from relgraph import GraphExtractor, RelgraphError
from relgraph.models.networks import dense_head, mlp
from tests.reference import dense as reference


def linear(weight, bias):
    layer = nn.Linear(len(weight[0]), len(weight))
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return layer


@pytest.mark.usefixtures("either_path")
def test_the_worked_example():
    model = nn.Sequential(
        linear([[1, -1, 2], [0.5, 1, -1]], [0, 0.5]), nn.ReLU(),
        linear([[1, -0.5], [0.5, 2]], [0, -0.5]), nn.ReLU(),
        linear([[2.0, -1], [-1, 1]], [0.0, 0]),
    )  # fmt: skip
    graphs = GraphExtractor(model, keep=0.5)(torch.tensor([[1, 0.5, 0.25]]))
    source, target, relevance = graphs.edges(0)
    assert source.tolist() == [1, 2, 3, 3, 4, 5, 5]
    assert target.tolist() == [3, 5, 4, 5, 7, 6, 7]
    expected = [1.9593, 0.9390, 0.6463, 3.2317, 1.2317, 2.7804, 2.7804]
    np.testing.assert_allclose(relevance, expected, atol=1e-4)
    assert graphs.degree.tolist() == [[0, 1, 1, 1, 0, 0]]
    np.testing.assert_allclose(graphs.importance, [[0, 0, 0, 1.2571, 1.8032, 1.6554]], atol=1e-4)
    np.testing.assert_allclose(graphs.outer_edges, [[0, 0, 0, 1.9593]], atol=1e-4)


@pytest.mark.usefixtures("either_path")
@given(
    widths=st.lists(st.sampled_from([2, 3, 7, 33, 64, 70, 130]), min_size=2, max_size=5),
    activation=st.sampled_from([nn.ReLU, nn.Tanh, nn.GELU, nn.Sigmoid]),
    keep=st.sampled_from([0.001, 0.01, 0.07, 0.3, 1.0]),
    alpha=st.sampled_from([1.0, 1.5, 2.0]),
    signed=st.booleans(),
    has_bias=st.booleans(),
    seed=st.integers(0, 2**16),
)
def test_graphs_equal_the_literal_version(widths, activation, keep, alpha, signed, has_bias, seed):
    torch.manual_seed(seed)
    layers = [nn.Linear(i, o, bias=has_bias) for i, o in itertools.pairwise(widths)]
    model = nn.Sequential(*[m for layer in layers for m in (layer, activation())][:-1]).double()
    # Inputs of very different sizes make the guessed threshold too high and too low.
    inputs = (torch.rand(3, widths[0]).double() - 0.5 * signed) * torch.tensor([[10], [0.01], [1]])
    graphs = GraphExtractor(model, keep=keep, alpha=alpha)(inputs)
    for index, x in enumerate(inputs):
        edges = reference.all_edges(reference.edge_matrices(model, x, alpha))
        kept = reference.as_dict(graphs, index)
        reference.assert_selected(kept, edges, reference.cutoff(edges, keep))
        degree, importance = reference.statistics(kept, sum(widths[1:]))
        assert graphs.degree[index].tolist() == degree.tolist()
        np.testing.assert_allclose(graphs.importance[index], importance, rtol=1e-5)
        n_classes, width = widths[-1], widths[-2]
        outer = [kept.get((k, n_classes + i), 0) for k in range(n_classes) for i in range(width)]
        assert graphs.outer_edges[index].tolist() == outer
    np.testing.assert_array_equal(graphs.sparse_outer_edges.toarray(), graphs.outer_edges)


@pytest.mark.usefixtures("either_path")
def test_float32_graphs_of_the_mlp_equal_the_float64_ones():
    model, images = mlp((1, 28, 28), 10), torch.rand(1, 1, 28, 28)
    edges = reference.all_edges(reference.edge_matrices(model, images[0], 2.0))
    kept = reference.as_dict(GraphExtractor(model)(images), 0)
    assert len(kept) == 9114
    reference.assert_selected(kept, edges, reference.cutoff(edges, 0.01), rtol=1e-3)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_node_relevance_equals_zennits(depth, activation):
    model, inputs = dense_head([20, 30, 25, 5], activation), torch.randn(6, 20)
    cut = len(model) + 1 - 2 * depth
    rules = LayerMapComposite([(Linear, AlphaBeta(2, 1, stabilizer=1e-7)), (Activation, Pass())])
    with Gradient(model[cut:], rules) as attributor:
        expected = attributor(model[:cut](inputs).detach(), lambda logits: logits.softmax(1))[1]
    found = GraphExtractor(model, depth).input_relevance(inputs)
    np.testing.assert_allclose(found, expected.detach(), rtol=1e-3, atol=1e-5)


def test_the_bias_counts_in_its_own_half_only():
    model = nn.Sequential(linear([[1.0, -1], [1, -1]], [-1.0, -1]))
    relevance = GraphExtractor(model).input_relevance(torch.ones(1, 2))
    np.testing.assert_allclose(relevance, [[2, -0.5]], rtol=1e-6)


@pytest.mark.usefixtures("either_path")
def test_ties_at_the_cutoff_are_dropped_and_a_graph_may_be_empty():
    model = nn.Sequential(linear([[1.0] * 100] * 2, [0.0, 0]))
    graphs = GraphExtractor(model, keep=0.1)(torch.stack([torch.ones(100), torch.zeros(100)]))
    assert [len(graphs.edges(i)[0]) for i in range(2)] == [0, 0]
    assert not graphs.degree.any() and not graphs.importance.any() and not graphs.outer_edges.any()


def test_keep_is_read_as_typed():
    model = nn.Sequential(linear((torch.rand(2, 50) + 1).tolist(), [0.0, 0]))
    assert len(GraphExtractor(model, keep=0.29)(torch.rand(1, 50)).edges(0)[0]) == 29


def test_features_carry_statistics_and_pixels_do_not():
    model, inputs = dense_head([9, 8, 7, 3]), torch.rand(2, 9)
    widths = [GraphExtractor(model, d, 0.5)(inputs).degree.shape[1] for d in (1, 2, 3, "all")]
    assert widths == [10, 18, 18, 18]


@pytest.mark.usefixtures("either_path")
def test_order_batching_and_threads_do_not_change_a_graph():
    extractor = GraphExtractor(dense_head([80, 70, 5]).double(), keep=0.05)
    inputs = torch.rand(600, 80) ** torch.randint(1, 9, (600, 1))
    together = extractor(inputs)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(extractor, inputs.flip(0).split(50)))
    for name in ("degree", "importance"):
        apart = np.concatenate([getattr(part, name) for part in parts])[::-1]
        np.testing.assert_allclose(apart, getattr(together, name), rtol=1e-6)
    np.testing.assert_array_equal(together[[7, 3]].importance, together.importance[[7, 3]])


def test_the_model_is_left_alone_and_its_edits_are_seen():
    model = nn.Sequential(
        nn.Linear(8, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 3)
    )
    before, inputs = copy.deepcopy(model), torch.rand(4, 8)
    extractor = GraphExtractor(model, keep=0.3)
    with torch.inference_mode():
        first = extractor(inputs.clone()).degree
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict())
    np.testing.assert_array_equal(first, GraphExtractor(before.eval(), keep=0.3)(inputs).degree)
    model[4].weight.data.neg_()
    np.testing.assert_array_equal(
        extractor(inputs).degree, GraphExtractor(model, keep=0.3)(inputs).degree
    )
    assert (extractor(inputs).degree != first).any()


@pytest.mark.usefixtures("either_path")
def test_arrays_bytes_and_no_inputs():
    extractor = GraphExtractor(dense_head([12, 9, 3]), keep=0.2)
    pixels = np.random.default_rng(0).integers(0, 256, (5, 12), dtype=np.uint8)
    expected = extractor(torch.from_numpy(pixels) / 255).degree
    np.testing.assert_array_equal(extractor(pixels).degree, expected)
    np.testing.assert_array_equal(extractor((pixels / 255)[::-1]).degree, expected[::-1])
    assert extractor(pixels[:0]).importance.shape == (0, 12)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"keep": 0}, torch.rand(1, 4), "keep"),
        ({"alpha": 0.5}, torch.rand(1, 4), "alpha"),
        ({"depth": "tail"}, torch.rand(1, 4), "depth"),
        ({"depth": 3}, torch.rand(1, 4), "has 2 dense"),
        ({}, torch.rand(1, 5), "shape"),
        ({}, torch.full((1, 4), torch.nan), "NaN"),
    ],
)
def test_bad_input_is_named(options, inputs, message):
    with pytest.raises(RelgraphError, match=message):
        GraphExtractor(dense_head([4, 3, 2]), **options)(inputs)


def test_imports_stay_light():
    program = """
import sys, relgraph, relgraph.config
assert "torch" not in sys.modules
for name in "pydantic zarr scipy.stats sklearn pandas torchvision timm snakemake".split():
    sys.modules[name] = None
import torch
print(relgraph.GraphExtractor(torch.nn.Linear(4, 2), keep=0.5)(torch.rand(3, 4)).importance.shape)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(3, 2)\n"
