"""python -m benchmarks.occlusion results/NAME: which heatmap finds the run's `patch`."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.timing import print_header, print_row, race
from relgraph import GraphExtractor, load_model, open_attack
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.evidence import heatmaps
from relgraph.detectors.evidence.occlusion import hottest_window, look_again


def _gradient(model: nn.Module, images: Tensor) -> Tensor:
    tracked = images.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(model(tracked).amax(1).sum(), tracked)
    return nn.functional.adaptive_avg_pool2d(gradient.abs().sum(1), heatmaps.CELLS)


def main(folder: Path) -> None:
    model, copies = load_model(folder / "model.safetensors"), open_attack(folder / "attacks/patch")
    rows, clean = copies.part == Part.TEST, Dataset(folder / "dataset.zip").held_out
    images, labels = torch.tensor(copies.images[rows]), torch.tensor(copies.label[rows])
    sources = [np.flatnonzero(clean.read("source_id") == at)[0] for at in copies.source_id[rows]]
    patches = (images != torch.tensor(clean.select(sources).read("image"))).any(1)
    depth = heatmaps.relevance_depth(model, images.shape[1:])
    methods = {
        "relevance": partial(heatmaps.relevance_map, GraphExtractor(model, depth, alpha=1)),
        "Grad-CAM": partial(heatmaps.grad_cam, model),
        "the gradient": partial(_gradient, model),
    }
    if not heatmaps.has_grad_cam(model, images.shape[1:]):
        del methods["Grad-CAM"]
    times = race(
        {name: partial(work, images[:4]) for name, work in (methods | {"": model}).items()}
    )
    print_header(f"{len(images)} patches", "covers half of it", "true class restored", "passes")
    for name, method in methods.items():
        maps = torch.cat(list(map(method, images.split(4))))
        covered = (hottest_window(maps, images.shape[2:])[0] & patches).sum((1, 2))
        logits = torch.cat(
            [look_again(model, *each) for each in zip(images.split(4), maps.split(4), strict=True)]
        )
        shares = 2 * covered > patches.sum((1, 2)), logits[:, :-1].argmax(1) == labels
        print_row(name, *(f"{s.float().mean():.0%}" for s in shares), times[name] / times[""])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
