"""Which of timm's families have a whole graph, by one small member of each with random weights."""

import re
import warnings

import numpy as np
import timm
import torch

from benchmarks.subjects import photos
from benchmarks.timing import print_header, print_row
from relgraph import GraphExtractor, RelgraphError

_SMALL = re.compile(r"test_|atto|zepto|pico|nano|xxs|tiny|_ti|_t$")
_CANDIDATES = 5
_LARGEST_SIDE = 512  # a model that is made for more gets 224, or memory would run out


def census() -> None:
    families = [family for family in timm.list_modules() if timm.list_models(module=family)]
    print_header("family", "model", "why it has no whole graph")
    n_whole = 0
    for family in families:
        with warnings.catch_warnings(action="ignore"):
            fault = fault_of(name := small_member(family))
        n_whole += not fault
        if fault:
            print_row(family, name, fault)
    print(f"\n{n_whole} of {len(families)} families of timm {timm.__version__} have a whole graph.")


def small_member(family: str) -> str:
    """The one with the fewest parameters, of a few whose names suggest a small size."""

    def n_parameters(name: str) -> int:
        with torch.device("meta"):
            return sum(p.numel() for p in timm.create_model(name).parameters())

    names = sorted(timm.list_models(module=family), key=lambda n: (not _SMALL.search(n), len(n)))
    return min(names[:_CANDIDATES], key=n_parameters)


def fault_of(name: str) -> str:
    """A whole graph reaches the pixels, is finite, and does not depend on the rest of its batch."""
    model = timm.create_model(name, num_classes=10).eval()
    for own in (p.data for p in model.parameters() if not p.any()):
        own.normal_(0, 0.1)  # a branch that starts at zero would hide its faults
    images, size = photos(2, 224), model.default_cfg["input_size"][1:]
    if max(size) <= _LARGEST_SIDE:
        images = torch.nn.functional.interpolate(images, size)
    extractor = GraphExtractor(model, "all")
    extractor.batch_size = lambda _: 2
    try:
        together, alone = extractor(images), extractor(images[1:])
        heatmap = extractor.input_relevance(images[1:])
    except RelgraphError as error:
        return str(error).split(". The deepest")[0].removeprefix("relevance has ")
    if heatmap.shape[1:-2] != (3,) or not np.isfinite(heatmap).all() or not heatmap.any():
        return "its heatmap is not one of the image"
    first, second = together.to_scipy(1), alone.to_scipy(0)
    is_same = abs(first - second).sum() < 0.02 * second.sum()
    return "" if is_same else "its graph depends on the batch"
