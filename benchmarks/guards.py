"""`Guard.scan` beside its graphs and the forward pass, and `relgraph scan` beside `Guard.scan`."""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from benchmarks.subjects import DEVICE, digits, trained_cnn, trained_mlp
from benchmarks.timing import print_header, print_row, race
from relgraph import Guard
from relgraph.views.drawing import draw_views, keyed_generators

FAST = {"detector": "fused-nograph", "views": ["shift", "mirror", "noise"]}
_N_FILES = 10_000
_FACTORY = """
import torch
from relgraph.models.networks import {0}

def build():
    return {0}((1, 28, 28), 10).to(memory_format=torch.channels_last)  # as the peer's model is
"""


@cache
def digit_guards() -> list[tuple[str, str, Guard]]:
    """Fitted on little, since the time of a scan does not depend on the fit."""
    images, labels = (column[-300:] for column in digits())
    attacks = [{"method": "fgsm", "eps": 0.2}]
    fit = partial(Guard.fit, images=images, labels=labels, attacks=attacks, progress=False)
    return [
        ("MLP", "mlp", fit(trained_mlp())),
        ("small CNN", "cnn", fit(trained_cnn())),
        ("small CNN, fast setting", "cnn", fit(trained_cnn(), **FAST)),
    ]


def tensors() -> None:
    print_header("Guard.scan", "batch", "ms per image", "÷ its graphs", "÷ the forward pass")
    for name, _, guard in digit_guards():
        for size in (256, 1):
            times = race(_rivals(guard, digits()[0][:size].to(DEVICE)))
            ratios = (
                f"{times['scan'] / times[peer]:.2f}×" if peer in times else "–"
                for peer in ("graphs", "forward")
            )
            print_row(name, size, 1000 * times["scan"] / size, *ratios)


def _rivals(guard: Guard, images: Tensor) -> dict:
    extractor = guard.extractor
    views = [images, *draw_views(images, extractor.views, keyed_generators(images, extractor.key))]
    forward = torch.no_grad()(lambda: extractor.model(images).cpu())
    rivals = {"scan": lambda: guard.scan(images), "forward": forward}
    if "graphs" in extractor.needs:
        rivals["graphs"] = lambda: [len(extractor.graphs(view)) for view in views]
    return rivals


def files() -> None:
    images = digits()[0].repeat(_N_FILES // len(digits()[0]), 1, 1, 1)
    print_header(f"relgraph scan, {_N_FILES:,} PNG files", "start-up, s", "the rest ÷ Guard.scan")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "images").mkdir()
        for index, image in enumerate((images[:, 0] * 255).round().byte().numpy()):
            Image.fromarray(image).save(folder / "images" / f"{index}.png")
        # The quickest guards, on which decoding counts the most.
        for name, network, guard in digit_guards()[::2]:
            guard.save(folder / "guard")
            weights = guard.extractor.model.network.state_dict()
            save_file({k: v.contiguous() for k, v in weights.items()}, folder / "w.safetensors")
            (folder / "nets.py").write_text(_FACTORY.format(network))
            rivals = {path: partial(_scan, folder, path) for path in ("images/0.png", "images")}
            start_up, whole, own = race(rivals | {"": partial(guard.scan, images)}, 0).values()
            print_row(name, start_up, f"{(whole - start_up) / own:.2f}×")


def _scan(folder: Path, inputs: str) -> None:
    options = "--factory", "nets.py:build", "--weights", "w.safetensors", "-o", "verdicts.csv"
    command = [sys.executable, "-m", "relgraph", "scan", "guard", inputs, *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
