import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from zennit.attribution import Gradient
from zennit.composites import LayerMapComposite
from zennit.rules import AlphaBeta, Pass
from zennit.torchvision import VGGCanonizer
from zennit.types import Activation, Linear

from relgraph import GraphExtractor
from relgraph.errors import UnsupportedModelError
from relgraph.graphs.settings import MAX_EDGES
from relgraph.models.networks import Classifier
from tests.reference import dense as reference
from tests.reference.whole_network import Literal


def settled(model):
    """In evaluation mode, with BatchNorms that do something, negative gains included."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.2), module.running_var.uniform_(0.5, 2)
            module.weight.data.normal_(0.5, 1), module.bias.data.normal_(0, 0.2)
    return model.eval()


def assert_equals_literal(model, images, layers, keep, alpha=2.0, **options):
    """`layers` are those of the one image, or of the last."""
    graphs = GraphExtractor(model, "all", keep, alpha, **options)(
        images.view(-1, *images.shape[-3:])
    )[-1]
    kept = reference.as_dict(graphs, 0)
    assert kept.keys() <= {pair for edges in layers for pair in edges}
    for edges in layers:
        own = {pair: value for pair, value in kept.items() if pair in edges}
        # The engine's 1e-12 in each share shows where the literal share is exactly 0.
        limit = max(reference.cutoff(edges, keep, at_least=1), 1e-8)
        reference.assert_selected({p: v for p, v in own.items() if v > 1e-8}, edges, limit)
    degree, importance = reference.statistics(kept, graphs.layout.n_measured)
    assert graphs.degree[0].tolist() == degree.tolist()
    np.testing.assert_allclose(graphs.importance[0], importance, rtol=1e-5)


@st.composite
def convolutions(draw, n_inputs):
    stride = draw(st.sampled_from([1, 2, (1, 2)]))
    return nn.Conv2d(
        n_inputs,
        4 * draw(st.integers(1, 2)) if n_inputs == 4 else 4,
        draw(st.sampled_from([1, 2, 3, (1, 3)])),
        stride,
        draw(st.sampled_from([1, 2, (2, 1)] + ["same"] * (stride == 1))),
        dilation=draw(st.sampled_from([1, 2])),
        groups=draw(st.sampled_from([1, 2, 4] if n_inputs == 4 else [1, 2])),
        bias=draw(st.booleans()),
    )


@pytest.mark.usefixtures("either_path")
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=30)
@given(
    first=convolutions(2),
    second=convolutions(4),
    activation=st.sampled_from([nn.ReLU(inplace=True), nn.Tanh(), nn.SiLU()]),
    keep=st.sampled_from([0.01, 0.3, 1.0]),
    rule=st.sampled_from([{"alpha": 1.0}, {"alpha": 2.0}, {"gamma": 0.25}]),
    seed=st.integers(0, 2**16),
)
def test_channel_edges_equal_a_sum_over_positions(first, second, activation, keep, rule, seed):
    torch.manual_seed(seed)
    first.reset_parameters(), second.reset_parameters()
    image = torch.randn(2, 7, 7).double()
    norm, late_norm = nn.BatchNorm2d(4), nn.BatchNorm2d(second.out_channels)
    body = nn.Sequential(first, norm, activation, second, activation, late_norm, nn.Flatten())
    last = nn.Linear(settled(body).double()(image[None]).shape[1], 3)
    model = nn.Sequential(body, last).double()

    literal, name = Literal(**rule), "gamma" if "gamma" in rule else "alpha-beta"
    x = literal.through(literal.conv(literal.input(image), first, norm), activation)
    x = literal.through(literal.through(literal.conv(x, second), activation), late_norm)
    assert_equals_literal(
        model, image, literal.finish(literal.dense(x, last)), keep, rule=name, **rule
    )


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.inner = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.norm, self.gate = nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)
        self.grouped, self.last = nn.Conv2d(8, 6, 1, groups=2), nn.Linear(14, 3)

    def squeeze(self, x):
        return self.gate(x.mean((2, 3), keepdim=True)).sigmoid()

    def forward(self, x):
        skip = functional.max_pool2d(self.stem(x).relu(), 2)
        x = self.norm(self.inner(skip))
        x = self.squeeze(x) * x
        x += skip
        x = x * torch.sigmoid(x)
        x = torch.cat([self.grouped(torch.cat([skip, x], 1)), skip, skip], dim=1)
        x = functional.adaptive_avg_pool2d(x, 1)
        return self.last(functional.dropout(x.view(len(x), -1), training=self.training))


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("keep", [0.2, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_residual_net_equals_the_literal_version(seed, keep):
    torch.manual_seed(seed)
    model, image = settled(Residual()).double(), torch.randn(2, 8, 8).double()
    literal = Literal(2.0)
    pixels = literal.input(image)
    skip = literal.pool(literal.through(literal.conv(pixels, model.stem), torch.relu), 2, np.max)
    x = literal.through(literal.conv(skip, model.inner, model.norm), lambda x: model.squeeze(x) * x)
    x = literal.through(literal.add(x, skip), functional.silu)
    x = literal.cat(literal.conv(literal.cat(skip, x), model.grouped), literal.cat(skip, skip))
    layers = literal.finish(literal.dense(literal.pool(x, 4, np.mean), model.last))
    assert_equals_literal(model, image, layers, keep, 2.0)
    heatmap = GraphExtractor(model, "all").input_relevance(image[None])[0]
    np.testing.assert_allclose(heatmap, literal.relevance[id(pixels[0])], rtol=1e-6, atol=1e-10)


def test_relevance_on_a_vgg_equals_zennits():
    features = torchvision.models.vgg.make_layers([8, "M", 16, 16, "M", 16], batch_norm=True)
    model = settled(
        nn.Sequential(features, nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 5))
    )
    images = torch.randn(3, 3, 16, 16)
    found = GraphExtractor(model, "all").input_relevance(images)
    rules = [
        (Linear, AlphaBeta(2, 1, stabilizer=1e-7)),
        (Activation, Pass()),
        (nn.BatchNorm2d, Pass()),
    ]
    with Gradient(model, LayerMapComposite(rules, canonizers=[VGGCanonizer()])) as attributor:
        expected = attributor(images, lambda logits: logits.softmax(1))[1].detach().numpy()
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_every_depth_of_a_resnet_works():
    model, images = settled(timm.create_model("resnet10t", num_classes=4)), torch.rand(2, 3, 32, 32)
    widths = [GraphExtractor(model, depth)(images).degree.shape[1] for depth in range(1, 16)]
    assert widths[0] == 4 + 512
    assert widths[-1] == GraphExtractor(model, "all")(images).degree.shape[1] == max(widths)


@pytest.mark.usefixtures("either_path")
def test_padded_channels_are_no_nodes():
    class Shortcut(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(1, 2, 1), nn.Conv2d(2, 4, 3, 2, 1)

        def forward(self, x):
            x = self.first(x)
            x = self.second(x) + functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1))
            return x.mean((2, 3))

    source, target, _ = GraphExtractor(Shortcut(), "all", 1.0)(torch.rand(1, 1, 6, 6)).edges(0)
    assert list(zip(source[:6], target[:6], strict=True)) == [
        (0, 4),
        (1, 5),
        (1, 8),
        (2, 6),
        (2, 9),
        (3, 7),
    ]


def test_an_operation_without_a_rule_is_named_with_its_place_and_a_depth_that_works():
    convs = [nn.Conv2d(3, 4, 1), nn.ConvTranspose2d(4, 4, 1), nn.Conv2d(4, 4, 1)]
    model = nn.Sequential(nn.Sequential(*convs), nn.Flatten(), nn.Linear(16, 2))
    images = torch.rand(1, 3, 2, 2)
    with pytest.raises(UnsupportedModelError, match=r"`conv_transpose2d` in `0\.1`.*depth=2"):
        GraphExtractor(model, "all")(images)
    with pytest.warns(UserWarning, match="2 weighted layers and stop at `conv_transpose2d`"):
        assert (
            GraphExtractor(model, "auto")(images).layout == GraphExtractor(model, 2)(images).layout
        )


def test_the_default_stays_within_its_budget_and_an_explicit_keep_does_not():
    model, images = settled(timm.create_model("resnet10t")), torch.rand(1, 3, 64, 64)
    usual, small, unbounded, explicit = (
        len(GraphExtractor(model, "all", **options)(images).edges(0)[0])
        for options in ({}, {"max_edges": 1000}, {"max_edges": None}, {"keep": 0.1, "max_edges": 9})
    )
    assert 900 < small <= 1000 + 20 and 0.9 * MAX_EDGES < usual <= MAX_EDGES
    assert unbounded == explicit > 2 * MAX_EDGES


def test_weights_that_change_between_calls_are_noticed():
    model, images = settled(Residual()), torch.randn(2, 2, 8, 8)
    (extractor := GraphExtractor(model, "all", 0.5))(images)
    for tensor in (model.inner.weight, model.inner.bias, model.norm.running_var):
        tensor.data.mul_(3)
        expected = reference.as_dict(GraphExtractor(model, "all", 0.5)(images), 1)
        assert reference.as_dict(extractor(images), 1) == expected


def test_softmax_is_refused_and_log_softmax_changes_nothing():
    body, inputs = nn.Sequential(nn.Linear(9, 8), nn.ReLU(), nn.Linear(8, 3)), torch.rand(4, 9)
    with pytest.raises(UnsupportedModelError, match="must return logits"):
        GraphExtractor(nn.Sequential(body, nn.Softmax(1)))(inputs)
    logged = GraphExtractor(nn.Sequential(body, nn.LogSoftmax(1)), keep=0.2)(inputs)
    np.testing.assert_array_equal(logged.degree, GraphExtractor(body, keep=0.2)(inputs).degree)


def test_a_subset_of_outputs_is_the_class_layer():
    whole, part, inputs = nn.Linear(9, 8), nn.Linear(9, 2), torch.rand(4, 9)
    part.load_state_dict({name: value[[5, 1]] for name, value in whole.state_dict().items()})
    found = GraphExtractor(Classifier(whole, outputs=[5, 1]), keep=0.3)(inputs)
    np.testing.assert_allclose(
        found.outer_edges, GraphExtractor(part, keep=0.3)(inputs).outer_edges, 1e-5
    )


def test_a_change_through_a_view_is_noticed():
    class Sneaky(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            x[:, :2].zero_()
            return self[1](x)

    with pytest.raises(UnsupportedModelError, match="through a view"):
        GraphExtractor(Sneaky(nn.Linear(4, 4), nn.Linear(4, 2)), "all")(torch.rand(1, 4))


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2), (3, 2)])
def test_maps_smaller_than_the_kernel(shape, stride, dilation):
    conv, image = (
        nn.Conv2d(3, 4, 3, stride, dilation, dilation).double(),
        torch.randn(3, *shape).double(),
    )
    last, literal = nn.Linear(conv(image).numel(), 2).double(), Literal(2.0)
    layers = literal.finish(literal.dense(literal.conv(literal.input(image), conv), last))
    assert_equals_literal(nn.Sequential(conv, nn.Flatten(), last), image, layers, 1.0, 2.0)


def test_a_branch_that_leaves_torch_is_noticed():
    class Detour(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            return self[1](x + torch.from_numpy(x.numpy()[:, ::-1].copy()))

    with pytest.raises(UnsupportedModelError, match="`add`"):
        GraphExtractor(Detour(nn.Linear(4, 4), nn.Linear(4, 2)), "all")(torch.rand(1, 4))


def test_parametrised_and_compiled_models_in_training_mode():
    plain, inputs = nn.Linear(6, 3), torch.rand(2, 6)
    expected = GraphExtractor(plain, keep=0.3)(inputs).outer_edges
    for model in (
        torch.compile(plain),
        nn.DataParallel(plain),
        nn.utils.parametrizations.weight_norm(plain),
    ):
        np.testing.assert_allclose(
            GraphExtractor(model, keep=0.3)(inputs).outer_edges, expected, 1e-5
        )
