"""The graph engine beside zennit's αβ heatmap, dense topk, and LRP's own matrix products.

python benchmarks/graphs.py [dense | whole | sweep | memory]...
"""

import copy
import resource
import sys

import torch
import torchvision
from peers import dense_topk, matrix_products, zennit_heatmap
from subjects import digits, photos, trained_cnn, trained_mlp
from timing import print_header, print_row, race

from relgraph import GraphExtractor
from relgraph.models.networks import cnn, dense_head, mlp

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def dense_subjects():
    yield "MLP, trained", trained_mlp(), digits()[0][:256]
    yield "MLP, random", mlp((1, 28, 28), 10), digits()[0][:256]
    yield "head 4096-1000-10, random", dense_head([4096, 1000, 10]), torch.randn(256, 4096).relu()


def compare(model, inputs, depth, keep=None, everything=False, seconds=2.0):
    """Milliseconds per input."""
    model, inputs = model.eval().to(DEVICE), inputs.to(DEVICE)
    extractor, heatmap = GraphExtractor(model, depth, keep), zennit_heatmap(copy.deepcopy(model))

    def all_statistics():
        graphs = extractor(inputs)
        return graphs.degree, graphs.importance, graphs.outer_edges

    rivals = {"zennit": lambda: heatmap(inputs).cpu(), "degree": lambda: extractor(inputs).degree}
    if everything:
        rivals |= {"all": all_statistics, "floor": matrix_products(model, inputs)}
    return {name: 1000 * time / len(inputs) for name, time in race(rivals, seconds).items()}


def dense():
    print_header(
        "batch 256",
        "zennit, ms",
        "edges and degree",
        "all statistics",
        "matrix products",
        "topk ÷ all statistics",
    )
    for name, model, inputs in dense_subjects():
        ms = compare(model, inputs, "head", everything=True, seconds=4)
        few = inputs[:16].to(DEVICE)
        topk = race({"topk": lambda model=model, few=few: dense_topk(model, few, 0.01)}, 0)["topk"]
        ratios = (f"{ms[kind] / ms['zennit']:.2f}×" for kind in ("degree", "all", "floor"))
        print_row(name, ms["zennit"], *ratios, f"{1000 * topk / len(few) / ms['all']:.0f}×")


def whole():
    print_header("whole network", "batch", "zennit, ms", "edges and degree")
    for name, model, inputs in [
        ("small CNN, trained on digits", trained_cnn(), digits()[0][:256]),
        ("small CNN, random", cnn((3, 32, 32), 10), photos(256, 32)),
        ("small CNN, random", cnn((3, 32, 32), 10), photos(1, 32)),
        ("ResNet-18, 224 pixels", torchvision.models.resnet18(), photos(32, 224)),
        ("ResNet-18, 224 pixels", torchvision.models.resnet18(), photos(1, 224)),
        ("ResNet-18, 32 pixels", torchvision.models.resnet18(), photos(64, 32)),
    ]:
        ms = compare(model, inputs, "all", seconds=1)
        print_row(name, len(inputs), ms["zennit"], f"{ms['degree'] / ms['zennit']:.2f}×")


def sweep():
    settings = [(1, 0.01), (256, 0.001), (256, 0.1)]
    print_header(
        "degree / all statistics", *(f"batch {size}, keep {keep}" for size, keep in settings)
    )
    for name, model, inputs in dense_subjects():
        timings = [
            compare(model, inputs[:size], "head", keep, True, 0.5) for size, keep in settings
        ]
        print_row(
            name,
            *(
                f"{ms['degree'] / ms['zennit']:.2f}× / {ms['all'] / ms['zennit']:.2f}×"
                for ms in timings
            ),
        )


def memory():
    """Run it first or alone: the peak is the process's."""
    graphs = GraphExtractor(torchvision.models.resnet50().eval(), "all")(photos(32, 224))
    print_header("ResNet-50, 224 pixels", "nodes", "peak memory, GB")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print_row(f"{len(graphs)} whole-network graphs", graphs.degree.shape[1], peak)


if __name__ == "__main__":
    torch.manual_seed(0)
    for part in sys.argv[1:] or ["memory", "dense", "sweep", "whole"]:
        globals()[part]()
