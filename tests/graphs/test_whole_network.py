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
from relgraph.graphs.tracing.activations import ActivationRecorder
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


def assert_equals_literal(model, image, layers, keep, alpha):
    graphs = GraphExtractor(model, "all", keep, alpha)(image[None])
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
    alpha=st.sampled_from([1.0, 2.0]),
    seed=st.integers(0, 2**16),
)
def test_channel_edges_equal_a_sum_over_positions(first, second, activation, keep, alpha, seed):
    torch.manual_seed(seed)
    first.reset_parameters(), second.reset_parameters()
    image = torch.randn(2, 7, 7).double()
    norm, late_norm = nn.BatchNorm2d(4), nn.BatchNorm2d(second.out_channels)
    body = nn.Sequential(first, norm, activation, second, activation, late_norm, nn.Flatten())
    last = nn.Linear(settled(body).double()(image[None]).shape[1], 3)
    model = nn.Sequential(body, last).double()

    literal = Literal(alpha)
    x = literal.through(literal.conv(literal.input(image), first, norm), activation)
    x = literal.through(literal.through(literal.conv(x, second), activation), late_norm)
    assert_equals_literal(model, image, literal.finish(literal.dense(x, last)), keep, alpha)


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


@pytest.mark.parametrize(
    ("library", "name", "side"),
    [
        *[
            ("timm", name, 32)
            for name in ("vgg11_bn", "resnet18", "seresnext26d_32x4d", "densenet121")
        ],
        *[
            ("timm", name, 33)
            for name in ("mobilenetv2_100", "efficientnet_b0", "tf_efficientnet_b0")
        ],
        ("timm", "inception_resnet_v2", 75),
        *[
            ("torchvision", name, 32)
            for name in ("resnet18", "mobilenet_v3_small", "efficientnet_b0")
        ],
        *[("torchvision", name, 40) for name in ("densenet121", "squeezenet1_1")],
    ],
)
def test_common_architectures(library, name, side):
    create = timm.create_model if library == "timm" else torchvision.models.get_model
    model, images = create(name, num_classes=7), torch.rand(2, 3, side, side)
    extractor = GraphExtractor(Classifier(settled(model), [0.5], [0.25]), "all")
    graphs = extractor.extract(images, ActivationRecorder(model), nodes=True)
    assert graphs.layout.sizes[0] == 7 and graphs.layout.sizes[-1] == 3
    source, target, relevance = graphs.edges(1)
    assert (source < target).all() and (relevance > 0).all() and len(source) > 1000
    expected = np.bincount(source, minlength=graphs.layout.n_nodes) - np.bincount(
        target, minlength=graphs.layout.n_nodes
    )
    np.testing.assert_array_equal(graphs.degree[1], expected[: graphs.layout.n_measured])
    assert graphs.table.read("node_activations").shape == graphs.degree.shape


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_relevance_stays_bounded_on_pretrained_resnets(name):
    try:
        network = timm.create_model(name, pretrained=True)
    except OSError:
        pytest.skip("the published weights cannot be downloaded")
    from sklearn.datasets import load_sample_images

    photos = torch.from_numpy(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    model = Classifier(
        network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"], (224, 224)
    )
    extractor = GraphExtractor(model, "all")
    assert all(1e-3 < extractor(photos).edges(i)[2].max() < 100 for i in range(2))
    assert 0.01 < np.abs(extractor.input_relevance(photos)).sum((1, 2, 3)).max() < 1000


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


def test_a_transformers_head_works_and_deeper_graphs_name_the_obstacle():
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1, num_classes=5)
    images = torch.rand(3, 3, 32, 32)
    for depth in ("head", "auto"):
        graphs = GraphExtractor(model, depth).extract(images, ActivationRecorder(model), nodes=True)
        assert graphs.layout.sizes == [5, 192]
    with pytest.raises(UnsupportedModelError, match=r'`layer_norm` in `norm`.*depth="head"'):
        GraphExtractor(model, "all")(images)


def test_an_operation_without_a_rule_is_named_with_its_place_and_a_depth_that_works():
    convs = [nn.Conv2d(3, 4, 1), nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 1)]
    model = nn.Sequential(nn.Sequential(*convs), nn.Flatten(), nn.Linear(16, 2))
    images = torch.rand(1, 3, 2, 2)
    with pytest.raises(UnsupportedModelError, match=r"`group_norm` in `0\.1`.*depth=2"):
        GraphExtractor(model, "all")(images)
    assert GraphExtractor(model, 2)(images).layout == GraphExtractor(model, "auto")(images).layout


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
