"""python -m benchmarks.cifar10_half: download CIFAR-10, and write the file behind docs/results.md.

It holds 2,500 training images of each class and the whole test set, shuffled. They are picked by
the list in cifar10_half.npy, which has five bytes of each one's BLAKE2 digest.
"""

import hashlib
from pathlib import Path

import numpy as np
from torchvision.datasets import CIFAR10

from relgraph.storage.atomic import atomic_path

N_TRAIN = 25_000
LIST = Path(__file__).with_suffix(".npy")


def fingerprint(image: np.ndarray, label: int) -> bytes:
    """Of an HWC image of bytes."""
    return hashlib.blake2b(image.tobytes() + bytes([label]), digest_size=5).digest()


def pick(images: np.ndarray, labels: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    row_of = {fingerprint(*pair): row for row, pair in enumerate(zip(images, labels, strict=True))}
    rows = [row_of[each.tobytes()] for each in wanted]
    return images[rows], labels[rows]


if __name__ == "__main__":
    arrays = {}
    for name, wanted in zip(("train", "test"), np.split(np.load(LIST), [N_TRAIN]), strict=True):
        split = CIFAR10("downloads", train=name == "train", download=True)
        arrays[f"x_{name}"], arrays[f"y_{name}"] = pick(split.data, np.array(split.targets), wanted)
    with atomic_path(Path("cifar10-half.npz")) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays, classes=split.classes)
