"""The graph engine beside zennit's heatmap, dense topk, and the model's own forward pass."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import timm
import torch
from torch import Tensor, nn
from torchvision import models

from benchmarks.peers import dense_topk, zennit_heatmap
from benchmarks.subjects import DEVICE, digits, photos, trained_cnn, trained_mlp
from benchmarks.timing import print_header, print_row, race, resident_megabytes
from relgraph import GraphExtractor
from relgraph.detectors.evidence.heatmaps import relevance_depth, relevance_map
from relgraph.graphs.settings import GAMMA
from relgraph.models.networks import cnn, dense_head, mlp

_ALL = "degree", "importance", "outer_edges"


def dense() -> None:
    print_header(
        "keep 0.01", "batch", "zennit, ms", "edges and degree", "all statistics", "dense topk"
    )
    for name, model, inputs in [
        ("MLP, trained", trained_mlp(), digits()[0][:256]),
        ("MLP, random", mlp((1, 28, 28), 10), digits()[0][:256]),
        ("head 4096-1000-10, random", dense_head([4096, 1000, 10]), torch.randn(256, 4096).relu()),
    ]:
        for batch in (inputs.to(DEVICE), inputs[:1].to(DEVICE)):
            times = race(_rivals(model.eval().to(DEVICE), batch), 3)
            few = batch[: 16 if DEVICE == "cpu" else None]
            topk = race({"": partial(dense_topk, model, few, 0.01)}, 0)[""] * len(batch) / len(few)
            ratios = (f"{t / times['zennit']:.2f}×" for t in (times["degree"], times["all"], topk))
            print_row(name, len(batch), 1000 * times["zennit"] / len(batch), *ratios)


def whole() -> None:
    columns = "edges and degree", "all statistics", "heatmap, passes", "a guard's, passes"
    print_header("whole network", "pixels", "batch", "zennit, ms", *columns)
    for name, model, images in _whole_networks():
        model, images = model.eval().to(DEVICE), images.contiguous().to(DEVICE)
        rivals = _rivals(model, images, GAMMA if name.startswith(("ViT", "Swin")) else None)
        ratios = _over("zennit", times := race(rivals, 1))
        # Apart from zennit, whose many temporaries slow whatever follows them.
        passes = _over("forward", race(_heatmaps(model, images), 1))
        sizes = images.shape[-1], len(images), 1000 * times["zennit"] / len(images)
        print_row(name, *sizes, *(f"{r:.2f}×" for r in ratios), *(f"{p:.1f}" for p in passes))


def memory() -> None:
    """A store's shards are written batch by batch, and hold no graph longer than this does."""
    extractor = GraphExtractor(timm.create_model("vit_base_patch16_224").eval().to(DEVICE), "all")
    print_header("ViT-B, whole graphs", "peak memory, MB")
    for count in range(4, 41, 4):
        assert extractor(photos(4, 224)).importance.any()
        if count in (4, 40):
            print_row(count, round(resident_megabytes("VmHWM")))


def _whole_networks() -> Iterator[tuple[str, nn.Module, Tensor]]:
    """With random weights, but for the first. A GPU gets larger batches of photos."""
    more = 1 if DEVICE == "cpu" else 8
    yield "small CNN, digits", trained_cnn(), digits()[0][:256]
    yield "small CNN", cnn((3, 32, 32), 10), photos(256, 32)
    yield "ResNet-18", models.resnet18(), photos(256, 32)
    unpooled = models.resnet18(num_classes=10)
    unpooled.conv1, unpooled.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    yield "ResNet-18 for CIFAR", unpooled, photos(32 * more, 32)
    yield "ResNet-34", models.resnet34(), photos(32, 64)
    yield "ResNet-18", models.resnet18(), photos(8 * more, 224)
    yield "ResNet-18", models.resnet18(), photos(1, 224)
    yield "ResNet-50", models.resnet50(), photos(4 * more, 224)
    yield "RegNetY-800MF", models.regnet_y_800mf(), photos(8 * more, 160)
    for name, timms in [
        ("ConvNeXt-T", "convnext_tiny"),
        ("Swin-T", "swin_tiny_patch4_window7_224"),
        ("ViT-Tiny", "vit_tiny_patch16_224"),
        ("ViT-B", "vit_base_patch16_224"),
    ]:
        yield name, timm.create_model(timms), photos(4 * more, 224)


def _rivals(model: nn.Module, inputs: Tensor, gamma: float | None = None) -> dict[str, Callable]:
    """Each ends with its result on the CPU."""
    heatmap, extractor = zennit_heatmap(copy.deepcopy(model), gamma), GraphExtractor(model, "all")

    def measure(*statistics: str) -> object:
        graphs = extractor(inputs)
        return [getattr(graphs, name) for name in statistics]

    return {
        "zennit": lambda: heatmap(inputs).cpu(),
        "degree": partial(measure, "degree"),
        "all": partial(measure, *_ALL),
    }


def _heatmaps(model: nn.Module, images: Tensor) -> dict[str, Callable]:
    coarse = GraphExtractor(model, relevance_depth(model, images.shape[1:]), alpha=1)
    batches = images.split(coarse.batch_size(images.shape[1:]))
    return {
        "forward": torch.no_grad()(lambda: model(images).cpu()),
        "pixels": partial(GraphExtractor(model, "all").input_relevance, images),
        "guard": lambda: [relevance_map(coarse, batch).cpu() for batch in batches],
    }


def _over(peer: str, times: dict[str, float]) -> list[float]:
    return [time / times[peer] for name, time in times.items() if name != peer]
