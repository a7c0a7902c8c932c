"""The rules follow a value's nodes to whichever axis holds them."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from relgraph import GraphExtractor
from relgraph.errors import UnsupportedModelError
from relgraph.graphs.relevance.table import RULES
from tests.reference.dense import as_dict
from tests.test_docs import ROOT, blocks


class Between(nn.Module):
    """Applies `step` to two feature maps, with their channels on `axis`."""

    def __init__(self, step, axis):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.axis = step, axis
        self.first, self.second, self.last = (
            nn.Conv2d(2, 4, 3),
            nn.Conv2d(2, 4, 3),
            nn.LazyLinear(3),
        )

    def forward(self, images):
        order = [0, 2, 3]
        order.insert(self.axis, 1)
        a, b = (layer(images).permute(order) for layer in (self.first, self.second))
        positions = [at for at in (1, 2, 3) if at != self.axis]
        return self.last(self.step(a, b, self.axis, positions))


def padded(a, b, axis, positions):
    padding = [1] * 6
    padding[2 * (3 - axis) : 8 - 2 * axis] = 2, 0
    return nn.functional.pad(a, padding).mean(positions)


STEPS = {
    "mean": lambda a, b, axis, positions: a.relu().mean(positions),
    "maximum": lambda a, b, axis, positions: a.amax(positions[1]).amax(2 if axis == 1 else 1),
    "sum": lambda a, b, axis, positions: (a + b).mean(positions),
    "gate": lambda a, b, axis, positions: (a * b.sigmoid()).sum(positions),
    "concatenation": lambda a, b, axis, positions: torch.cat([a, b], axis).mean(positions),
    "channels": lambda a, b, axis, positions: a.index_select(axis, torch.tensor([3, 0])).mean(
        positions
    ),
    "kept axes": lambda a, b, axis, positions: (
        a.mean(positions, keepdim=True).relu().mean(positions[1]).mean(2 if axis == 1 else 1)
    ),
    "padding": padded,
}


@pytest.mark.parametrize("axis", [2, 3])
@pytest.mark.parametrize("step", STEPS)
def test_the_graph_does_not_depend_on_the_axis(step, axis):
    images, results = torch.randn(2, 2, 6, 6), []
    for model in (Between(STEPS[step], 1), Between(STEPS[step], axis)):
        torch.manual_seed(0)
        model(images)
        results.append(GraphExtractor(model.eval(), "all", 0.9).extract(images, nodes=True))
    expected, found = results
    assert found.layout == expected.layout and len(found.layout.sizes) > 2
    assert as_dict(found, 1) == pytest.approx(as_dict(expected, 1), rel=1e-4)
    nodes = [graphs.table.read("node_activations") for graphs in results]
    np.testing.assert_allclose(*nodes, atol=1e-6)


def test_tokens_are_positions():
    images, results = torch.randn(2, 2, 6, 6), []
    for step, axis in (
        (lambda a, *_: a.flatten(2)[:, :, 5], 1),
        (lambda a, *_: a.flatten(1, 2)[:, 5], 3),
    ):
        (model := Between(step, axis))(images)
        results.append(as_dict(GraphExtractor(model.eval(), "all", 0.9)(images), 0))
    assert results[1] == pytest.approx(results[0], rel=1e-4) and len(results[0]) > 5


def test_a_shuffle_only_renumbers_the_nodes():
    order, images = torch.tensor([0, 2, 1, 3]), torch.randn(2, 2, 6, 6)
    steps = [
        lambda a: a[:, order],
        lambda a: nn.functional.channel_shuffle(a, 2),
        lambda a: a.view(len(a), 2, 2, -1).transpose(1, 2).reshape(a.shape),
        lambda a: nn.functional.fold(
            nn.functional.unfold(a[:, order], 2, stride=2), 4, 2, stride=2
        ),
        lambda a: nn.functional.glu(torch.hstack([a[:, order], torch.full_like(a, 50)]), 1),
        lambda a: torch.stack(a.chunk(2, 1), 2).flatten(1, 2),
    ]
    results = []
    for step in steps:
        (model := Between(lambda a, *_, step=step: step(a).flatten(1), 1))(images)
        results.append(as_dict(GraphExtractor(model.eval(), "all", 0.9)(images), 1))
    assert all(found == pytest.approx(results[0]) for found in results) and len(results[0]) > 5


@pytest.mark.parametrize("rule", ["alpha-beta", "gradient"])
def test_a_sum_over_branches_is_a_sum(rule):
    images, results = torch.randn(2, 2, 6, 6), []
    for step in (
        lambda a, b, *_: (a + b).flatten(1),
        lambda a, b, *_: torch.addcmul(a, torch.tensor(0.5), b, value=2).flatten(1),
        lambda a, b, *_: torch.stack([a, b]).sum(0).flatten(1),
        lambda a, b, *_: torch.cat([a, b], 1).view(len(a), 2, -1).sum(1),
    ):
        (model := Between(step, 1))(images)
        results.append(as_dict(GraphExtractor(model.eval(), "all", 0.9, rule=rule)(images), 1))
    assert all(found == pytest.approx(results[0], 1e-4) for found in results) and results[0]


@pytest.mark.parametrize("kind", ["conv", "linear"])
def test_a_layer_that_reads_other_nodes_at_other_positions_has_edges_to_both(kind):
    shared, images = nn.Conv2d(4, 5, 1).double(), torch.randn(2, 2, 6, 6).double()

    def together(a, b, *_):
        both = torch.cat([a, b], 2)
        if kind == "conv":
            return shared(both).mean((2, 3))
        return nn.functional.linear(both.movedim(1, 3), shared.weight[..., 0, 0], shared.bias).mean(
            (1, 2)
        )

    (model := Between(together, 1).double())(images)
    graphs = GraphExtractor(model, "all", 1.0, rule="gradient")(images)
    starts, matrix = graphs.layout.starts, graphs.to_scipy(1).toarray()
    slopes = model(images[1:]).softmax(1) @ model.last.weight / 2
    for at, layer in ((2, model.second), (3, model.first)):
        expected = slopes.T * shared.weight[..., 0, 0] * layer(images[1:]).mean((2, 3))
        found = matrix[starts[1] : starts[2], starts[at] : starts[at + 1]]
        np.testing.assert_allclose(found, expected.relu().detach(), 1e-5)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda a, *_: a.amax((2, 3)), "`amax` over channels"),
        (lambda a, *_: nn.functional.max_pool2d(a, 2).mean((1, 2)), "`max_pool2d` over channels"),
        (lambda a, *_: (a + a.flip(0)).flatten(1), "`add` of different images"),
        (lambda a, *_: a.gather(1, a.argsort(1)).flatten(1), "indices that depend on the input"),
    ],
)
def test_a_step_that_loses_the_nodes_or_the_images_is_refused(step, message):
    (model := Between(step, 3))(images := torch.randn(2, 2, 6, 6))
    with pytest.raises(UnsupportedModelError, match=message):
        GraphExtractor(model.eval(), "all")(images)


def test_the_rule_from_the_docs():
    images, results = torch.randn(2, 2, 6, 6), []
    for step in (lambda a, *_: a.cumsum(2)[:, :, -1].flatten(1), lambda a, *_: a.sum(2).flatten(1)):
        (model := Between(step, 3))(images)
        with mock.patch.dict(RULES):
            exec(blocks(ROOT / "docs/new-rule.md", "python")[0], {})
            results.append(as_dict(GraphExtractor(model.eval(), "all", 0.9)(images), 1))
    assert results[0] == pytest.approx(results[1], 1e-4) and len(results[0]) > 5
