"""The graph engine beside zennit's αβ heatmap, dense topk, and LRP's own matrix products."""

import copy
import resource
from functools import partial

import torch
import torchvision
from torch import Tensor, nn

from benchmarks.peers import dense_topk, matrix_products, zennit_heatmap
from benchmarks.subjects import DEVICE, digits, photos, trained_cnn, trained_mlp
from benchmarks.timing import print_header, print_row, race
from relgraph import GraphExtractor
from relgraph.models.networks import cnn, dense_head, mlp


def dense() -> None:
    subjects = [
        ("MLP, trained", trained_mlp(), digits()[0][:256]),
        ("MLP, random", mlp((1, 28, 28), 10), digits()[0][:256]),
        ("head 4096-1000-10, random", dense_head([4096, 1000, 10]), torch.randn(256, 4096).relu()),
    ]
    print_header(
        "batch 256", "zennit, ms", "edges and degree", "all statistics", "floor", "dense topk"
    )
    for name, model, inputs in subjects:
        ms = _compare(model, inputs, "head", [0.01], seconds=4, with_statistics=True)
        few = inputs[: 16 if DEVICE == "cpu" else None].to(DEVICE)
        topk = race({"topk": partial(dense_topk, model, few, 0.01)}, 0)["topk"]
        ms["topk"] = 1000 * topk / len(few)
        print_row(name, ms["zennit"], *_ratios(ms, "degree 0.01", "all 0.01", "floor", "topk"))
    keeps = [0.001, 0.01, 0.03, 0.1]
    print_header("degree / all statistics", "batch", *(f"keep {keep}" for keep in keeps))
    for name, model, inputs in subjects:
        for size in (1, 256):
            ms = _compare(model, inputs[:size], "head", keeps, seconds=1, with_statistics=True)
            cells = (" / ".join(_ratios(ms, f"degree {keep}", f"all {keep}")) for keep in keeps)
            print_row(name, size, *cells)


def whole() -> None:
    keeps, resnet = [0.1, 0.01, 0.001], torchvision.models.resnet18()
    print_header("whole network", "batch", "zennit, ms", *(f"keep {k}" for k in keeps), "floor")
    for name, model, inputs in [
        ("small CNN, trained on digits", trained_cnn(), digits()[0][:256]),
        ("small CNN, random", cnn((3, 32, 32), 10), photos(256, 32)),
        ("ResNet-18, random, 224 pixels", resnet, photos(32, 224)),
        ("ResNet-18, random, 32 pixels", resnet, photos(256, 32)),
    ]:
        for size in (len(inputs), 1):
            ms = _compare(model, inputs[:size], "all", keeps, seconds=1)
            ratios = _ratios(ms, *(f"degree {keep}" for keep in keeps), "floor")
            print_row(name, size, ms["zennit"], *ratios)


def memory() -> None:
    model = torchvision.models.resnet50().eval().to(DEVICE)
    graphs = GraphExtractor(model, "all")(photos(32, 224))
    print_header("ResNet-50, 224 pixels", "nodes", "peak memory, GB")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print_row(f"{len(graphs)} whole-network graphs", graphs.degree.shape[1], peak)


def _compare(
    model: nn.Module,
    inputs: Tensor,
    depth: str,
    keeps: list[float],
    seconds: float,
    with_statistics: bool = False,
) -> dict[str, float]:
    """Milliseconds per input. Each rival ends with its result on the CPU."""
    model, inputs = model.eval().to(DEVICE), inputs.to(DEVICE)
    heatmap = zennit_heatmap(copy.deepcopy(model))
    rivals = {"zennit": lambda: heatmap(inputs).cpu(), "floor": matrix_products(model, inputs)}

    def measure(extractor: GraphExtractor, *statistics: str) -> object:
        graphs = extractor(inputs)
        return [getattr(graphs, name) for name in statistics]

    for keep in keeps:
        degree = rivals[f"degree {keep}"] = partial(
            measure, GraphExtractor(model, depth, keep), "degree"
        )
        if with_statistics:
            rivals[f"all {keep}"] = partial(degree, "importance", "outer_edges")
    return {name: 1000 * time / len(inputs) for name, time in race(rivals, seconds).items()}


def _ratios(ms: dict[str, float], *names: str) -> list[str]:
    return [f"{ms[name] / ms['zennit']:.2f}×" for name in names]
