import weakref

import numpy as np
import pytest
import torch
from torch import nn
from zennit.attribution import Gradient
from zennit.composites import GuidedBackprop

from relgraph import GraphExtractor
from relgraph.adaptive.smooth_graphs import SmoothGraphs
from relgraph.graphs.settings import RULE_NAMES
from relgraph.graphs.tracing.activations import ActivationRecorder
from relgraph.models.networks import dense_head
from tests.graphs.test_whole_network import Residual, settled
from tests.reference import dense as reference


@pytest.mark.parametrize("rule", ["gradient", "guided"])
def test_dense_edges_equal_the_literal_version(rule):
    model, x = dense_head([70, 9, 8, 3], "tanh").double(), torch.randn(70).double()
    inputs = [model[:index](x).detach() for index in (0, 2, 4)]
    derivative, matrices = model(x).softmax(0).detach(), []
    for layer, below in zip(list(model)[::-2], inputs[::-1], strict=True):
        matrices.append((derivative[:, None] * layer.weight.detach() * below).numpy())
        derivative = derivative @ layer.weight.detach() * (1 - below**2)
        derivative = derivative.clamp(min=0) if rule == "guided" else derivative
    edges = reference.all_edges(matrices)
    kept = reference.as_dict(GraphExtractor(model, keep=0.2, rule=rule)(x[None]), 0)
    reference.assert_selected(kept, edges, reference.cutoff(edges, 0.2))


@pytest.mark.parametrize(("rule", "composite"), [("gradient", None), ("guided", GuidedBackprop)])
def test_heatmaps_equal_zennits(rule, composite):
    def network(inplace):
        torch.manual_seed(0)
        body = (
            nn.Conv2d(2, 5, 3),
            nn.BatchNorm2d(5),
            nn.ReLU(inplace),
            nn.MaxPool2d(2),
            nn.Flatten(),
        )
        return settled(nn.Sequential(*body, nn.Linear(45, 6), nn.ReLU(inplace), nn.Linear(6, 3)))

    images = torch.randn(3, 2, 8, 8)
    with Gradient(network(False), composite and composite()) as attributor:
        expected = images * attributor(images, lambda logits: logits.softmax(1))[1]
    found = GraphExtractor(network(True), "all", rule=rule).input_relevance(images)
    np.testing.assert_allclose(found, expected.detach(), atol=1e-6)


def test_channel_edges_are_the_weight_times_its_gradient():
    model, image = settled(Residual()).double(), torch.randn(1, 2, 8, 8).double()
    graphs, logits = GraphExtractor(model, "all", 1.0, rule="gradient")(image), model(image)
    (gradient,) = torch.autograd.grad(logits, model.inner.weight, logits.softmax(1))
    layer, starts = graphs.layout.names.index("inner"), graphs.layout.starts
    found = graphs.to_scipy(0).toarray()[
        starts[layer] : starts[layer + 1], starts[layer + 1] : starts[layer + 2]
    ]
    np.testing.assert_allclose(
        found, (model.inner.weight * gradient).sum((2, 3)).clamp(min=0).detach(), 1e-5
    )


@pytest.mark.parametrize("rule", ["gradient", "guided"])
def test_the_adaptive_attack_has_a_gradient(rule):
    inputs = torch.randn(2, 70, requires_grad=True)
    degree = SmoothGraphs(
        GraphExtractor(dense_head([70, 30, 3]), keep=0.05, rule=rule), inputs
    ).degree
    assert torch.autograd.grad(degree.square().sum(), inputs)[0].any()


@pytest.mark.parametrize("rule", RULE_NAMES)
def test_no_activation_outlives_its_batch(rule):
    model, held = nn.Sequential(nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 3)), []
    model[1].register_forward_hook(
        lambda *call: held.append(weakref.ref(call[2].untyped_storage()))
    )
    extractor = GraphExtractor(model, keep=0.5, rule=rule)
    extractor.extract(torch.rand(600, 5), ActivationRecorder(extractor.model), nodes=True)
    assert len(held) > 2 and all(storage() is None for storage in held)
