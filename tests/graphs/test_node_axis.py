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


@pytest.fixture(autouse=True)
def _the_rule_from_the_docs():
    with mock.patch.dict(RULES):
        exec(blocks(ROOT / "docs/new-rule.md", "python")[0], {})
        yield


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


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda a, *_: a.mean((2, 3)), "`mean` over channels"),
        (lambda a, *_: nn.functional.max_pool2d(a, 2).mean((1, 2)), "`max_pool2d` over channels"),
        (lambda a, *_: a.flatten(1), "`flatten` that puts several nodes"),
    ],
)
def test_a_step_that_mixes_the_nodes_is_refused_on_any_axis(step, message):
    (model := Between(step, 3))(images := torch.randn(2, 2, 6, 6))
    with pytest.raises(UnsupportedModelError, match=message):
        GraphExtractor(model.eval(), "all")(images)
