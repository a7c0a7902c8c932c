"""python -m benchmarks.fitting results/NAME: `Guard.fit` with its defaults, on a run's test part.

It gives the guard's cost, what it catches of the run's attacks, and its false alarms after harmless
changes, some of kinds that it never draws.
"""

import argparse
import io
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from timm.data import ImageNetInfo
from torch import Tensor
from torchvision.transforms import v2

from benchmarks.timing import print_header, print_row, race
from relgraph import Guard, load_model, open_attack
from relgraph.attacks.corruptions import corrupt
from relgraph.attacks.drawn import changes
from relgraph.attacks.harmless import HarmlessChange
from relgraph.data.decoding.recipe import Recipe
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.pipeline.stages.labels import with_model_labels

_N_PHOTOS = 600


def _through_pillow(change: Callable[[Image.Image], Image.Image], image: Tensor) -> Tensor:
    given = v2.functional.to_pil_image(image)
    return v2.functional.pil_to_tensor(change(given.convert("RGB")).convert(given.mode)) / 255


def _webp(image: Image.Image) -> Image.Image:
    image.save(encoded := io.BytesIO(), "WEBP", quality=70)
    return Image.open(encoded)


def _usual(kind: str, image: Tensor) -> Tensor:
    seed = int(torch.randint(2**31, ()))
    return torch.from_numpy(corrupt(image.numpy(), kind, HarmlessChange(kind=kind).amount, (seed,)))


CHANGES = {kind: partial(_usual, kind) for kind in ("noise", "jpeg")} | {
    "banding": lambda image: image + 0.02 * torch.randn(image.shape[1], 1),
    "dithering": partial(_through_pillow, lambda image: image.convert("P")),
    "WebP": partial(_through_pillow, _webp),
    "elastic": v2.ElasticTransform(20.0, 3.0),
    "haze": lambda image: 0.8 * image + 0.15,
}


def main(
    folder: Path, photos: Path | None, without: list[str], n_changed: int, unlabelled: bool
) -> None:
    model, dataset = load_model(folder / "model.safetensors"), Dataset(folder / "dataset.zip")
    held_out = with_model_labels(dataset.held_out, folder / "model.safetensors")
    test, rest = (
        held_out.where("part", Part.TEST),
        held_out.where("part", Part.FIT, Part.CALIBRATION),
    )
    clean, labels = torch.tensor(test.read("image")), test.read("label")
    given = _photos(photos, dataset, clean) if photos else (rest.read("image"), rest.read("label"))
    kept = {kind: change for kind, change in changes._CHANGES.items() if kind not in without}
    start = time.perf_counter()
    with mock.patch.dict(changes._CHANGES, kept, clear=True):
        guard = Guard.fit(model, given[0], None if unlabelled else given[1], resume=False)
    seconds, some = time.perf_counter() - start, clean[:32]
    times = race(
        {"scan": partial(guard.scan, some), "forward": lambda: list(map(model, some.split(8)))}
    )
    print_header("images", "fit, s", "fit, passes an image", "scan, ms", "scan, passes")
    passes = seconds / len(given[1]) / (times["forward"] / len(some))
    scan = 1000 * times["scan"] / len(some), times["scan"] / times["forward"]
    print_row(len(given[1]), seconds, passes, *scan)

    print_header("inputs", "number", "flagged", "`suggested` is right", "the commonest reason")
    print_row("clean", len(clean), f"{guard.scan(clean).flagged.mean():.0%}")
    for attack in sorted((folder / "attacks").iterdir()) if not without else ():
        copies = open_attack(attack)
        rows = copies.part == Part.TEST
        verdicts = guard.scan(copies.images[rows]).assign(label=copies.label[rows])
        caught = verdicts[verdicts.flagged]
        shares = verdicts.flagged.mean(), (caught.suggested == caught.label).mean()
        print_row(attack.name, rows.sum(), *(f"{s:.0%}" for s in shares), *caught.reason.mode()[:1])
    for name, change in CHANGES.items():
        changed = torch.stack([change(image) for image in clean[:n_changed]])
        verdicts = guard.scan((changed.clamp(0, 1) * 255).round() / 255)
        flagged = verdicts.flagged[verdicts.prediction == labels[:n_changed]]
        print_row(f"correct after {name}", len(flagged), f"{flagged.mean():.0%}")


def _photos(folder: Path, dataset: Dataset, barred: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """ImageNet photos that are not in the test part."""
    recipe, known = Recipe(**dataset.header["recipe"]), {i.numpy().tobytes() for i in barred}
    files = sorted(folder.glob("*/*"))
    images = {files[at]: recipe.read(files[at]) for at in torch.randperm(len(files))}
    chosen = [file for file, image in images.items() if image.tobytes() not in known][:_N_PHOTOS]
    names = ImageNetInfo().label_names()
    return np.stack([images[f] for f in chosen]), np.array(
        [names.index(f.parent.name) for f in chosen]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.fitting", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, help=f"fit on {_N_PHOTOS} of this folder's")
    parser.add_argument("--without", nargs="*", default=[], choices=changes._CHANGES)
    parser.add_argument("--n-changed", type=int, default=600, help="images for each change")
    parser.add_argument("--unlabelled", action="store_true", help="fit without the labels")
    torch.manual_seed(0)
    main(**vars(parser.parse_args()))
