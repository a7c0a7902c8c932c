"""Whole graphs of published architectures, from timm, torchvision and transformers."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from sklearn.datasets import load_sample_images

from relgraph import GraphExtractor
from relgraph.detectors.evidence.heatmaps import relevance_depth, relevance_map
from relgraph.graphs.tracing.activations import ActivationRecorder
from relgraph.models.networks import Classifier
from tests.graphs.test_whole_network import settled

SHALLOW = {"img_size": 32, "depth": 2}
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32}
SMALL |= {"intermediate_size": 24}
TIMM = {
    **{name: (32, {}) for name in ("vgg11_bn", "resnet18", "seresnext26d_32x4d", "densenet121")},
    **{name: (33, {}) for name in ("mobilenetv2_100", "tf_efficientnet_b0")},
    **{
        name: (64, {})
        for name in ("resnest14d", "skresnet18", "resnetv2_50x1_bit", "poolformer_s12")
    },
    "inception_resnet_v2": (75, {}),
    "vit_tiny_patch16_224": (32, SHALLOW),
    "deit_tiny_distilled_patch16_224": (32, SHALLOW),
    "xcit_nano_12_p16_224": (32, SHALLOW),
    "swin_tiny_patch4_window7_224": (56, {"img_size": 56, "depths": (2, 2), "num_heads": (3, 6)}),
    "crossvit_9_240": (240, {}),
    "convnextv2_atto": (32, {}),
    "mixer_s16_224": (32, {"img_size": 32}),
    "gmlp_ti16_224": (32, {"img_size": 32}),
}
TORCHVISION = {
    **{name: (32, {}) for name in ("resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5")},
    **{name: (40, {}) for name in ("squeezenet1_1", "convnext_tiny", "swin_t")},
    "VisionTransformer": (32, {"image_size": 32, "patch_size": 8, "num_layers": 2, "num_heads": 2}
    | {"hidden_dim": 16, "mlp_dim": 24}),
}  # fmt: skip
TRANSFORMERS = {
    "ViT": (32, SMALL),
    "DeiT": (32, SMALL),
    "Dinov2": (32, SMALL),
    "Swin": (
        32,
        {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4},
    ),
    "ConvNext": (32, {"hidden_sizes": [8, 16, 16, 16], "depths": [1, 1, 1, 1]}),
    "PoolFormer": (32, {"hidden_sizes": [8, 16, 16, 16], "depths": [1, 1, 1, 1]}),
    "Bit": (32, {"hidden_sizes": [128, 128], "depths": [1, 1]}),
}


def create(name):
    if name in TRANSFORMERS:
        side, options = TRANSFORMERS[name]
        config = getattr(transformers, f"{name}Config")(num_labels=7, **options)
        return side, getattr(transformers, f"{name}ForImageClassification")(config)
    if name.startswith("torchvision/"):
        side, options = TORCHVISION[name := name.removeprefix("torchvision/")]
        return side, getattr(torchvision.models, name)(num_classes=7, **options)
    return TIMM[name][0], timm.create_model(name, num_classes=7, **TIMM[name][1])


@pytest.mark.parametrize("name", [*TIMM, *(f"torchvision/{n}" for n in TORCHVISION), *TRANSFORMERS])
def test_a_whole_graph(name):
    side, model = create(name)
    for own in (p.data for p in model.parameters() if not p.any()):
        own.normal_(0, 0.1)
    extractor = GraphExtractor(Classifier(settled(model), [0.5], [0.25]), "all")
    images = torch.rand(2, 3, side, side)
    graphs = extractor.extract(images, ActivationRecorder(extractor.model), nodes=True)
    assert graphs.layout.sizes[0] == 7 and graphs.layout.sizes[-1] == 3
    source, target, relevance = graphs.edges(1)
    assert (source < target).all() and (relevance > 0).all() and len(source) > 200
    out_degree, in_degree = (
        np.bincount(ends, None, graphs.layout.n_nodes) for ends in (source, target)
    )
    np.testing.assert_array_equal(
        graphs.degree[1], (out_degree - in_degree)[: graphs.layout.n_measured]
    )
    assert graphs.table.read("node_activations").shape == graphs.degree.shape
    alone = extractor(images[1:]).to_scipy(0)
    assert abs(alone - graphs.to_scipy(1)).sum() < 0.02 * alone.sum()
    heatmaps = extractor.input_relevance(images)
    assert heatmaps.shape[:2] == (2, 3) and heatmaps.shape[2] >= side and heatmaps.any()


@pytest.mark.parametrize(
    "name",
    [
        "resnet18.a1_in1k",
        "resnet50.a1_in1k",
        "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "convnext_atto.d2_in1k",
    ],
)
def test_relevance_is_of_a_sane_size_on_pretrained_models(name):
    try:
        network = timm.create_model(name, pretrained=True)
    except OSError:
        pytest.skip("the published weights cannot be downloaded")
    photos = torch.from_numpy(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    scaling = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    extractor = GraphExtractor(Classifier(network, *scaling, (224, 224)), "all")
    graphs = extractor(photos)
    assert all(1e-3 < graphs.edges(i)[2].max() < 100 for i in range(2))
    assert 0.01 < np.abs(extractor.input_relevance(photos)).sum((1, 2, 3)).max() < 1000


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_vit", {"img_size": 224}),
        ("test_convnext", {}),
        ("swin_tiny_patch4_window7_224", {"depths": (1, 1, 1, 1)}),
    ],
)
def test_a_guards_heatmap_lies_where_the_image_is_not_blank(name, options):
    model = timm.create_model(name, num_classes=7, **options)
    for part, parameter in model.named_parameters():
        parameter.data *= not part.endswith(("bias", "pos_embed"))
    images = torch.zeros(1, 3, 224, 224)
    images[..., :56, 168:] = torch.randn(3, 56, 56)
    depth = relevance_depth(model.eval(), images.shape[1:])
    cells = relevance_map(GraphExtractor(model, depth), images)[0]
    assert cells[:16, 16:].sum() > 0.6 * cells.sum() > 0
