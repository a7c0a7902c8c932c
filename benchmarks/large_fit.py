"""The peak memory of `Guard.fit` at 224 pixels and 1,000 classes, as the images grow tenfold."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn
from torch.nn import functional

from benchmarks.timing import once, print_header, print_row, resident_megabytes
from relgraph import Guard


def _network() -> nn.Module:
    """Small, since a model's own memory does not depend on the number of images."""
    layers = nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.Conv2d(8, 8, 2, 2), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8 * 14 * 14, 1000, bias=False)).eval()


def _fit(count: int) -> tuple[float, float]:
    torch.manual_seed(0)
    images = (functional.interpolate(torch.rand(8, 3, 7, 7), 224) for _ in range(count // 8))
    options = {"witness": _network(), "std": 0.05, "mean": 0.5, "resume": False, "progress": False}
    return once(lambda: Guard.fit(_network(), images, **options)), resident_megabytes("VmHWM")


def memory() -> None:
    print_header("Guard.fit, images of floats", "their size, MB", "s", "peak memory, MB")
    for count in (400, 4000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(_fit, count).result()
        print_row(count, round(count * 3 * 224 * 224 * 4 / 1e6), round(seconds), round(peak))
