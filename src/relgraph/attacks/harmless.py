"""Changes that no attacker made, on which a detector should stay quiet."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from relgraph.storage.tables import Column, Derived, Table

ChangeKind = Literal["noise", "jpeg"]
JPEG_QUALITY = 75


@dataclass(frozen=True)
class HarmlessChange:
    kind: ChangeKind
    eps: float = 0.0

    def apply(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "jpeg":
            return _jpeg(image)
        # ±ε on every pixel: as large as FGSM's change, in a random direction.
        return np.asarray(np.clip(image + self.eps * rng.choice([-1, 1], image.shape), 0, 1))


class Changed(Derived):
    """The same rows, with each image changed as it is read."""

    def __init__(self, table: Table, change: HarmlessChange, seed: int) -> None:
        super().__init__(table)
        self._change, self._seed = change, seed

    def take(self, column: str, rows: np.ndarray) -> Column:
        if column != "image":
            return self._table.take(column, rows)
        images = self._table.read(column, rows).copy()
        for image, source in zip(images, self._table.read("source_id", rows), strict=True):
            image[:] = self._change.apply(image, np.random.default_rng([self._seed, source]))
        return images


def _jpeg(image: np.ndarray) -> np.ndarray:
    if len(image) not in (1, 3):
        return np.concatenate([_jpeg(channel[None]) for channel in image])
    pixels = (image * 255).round().astype(np.uint8).transpose(1, 2, 0)
    encoded = io.BytesIO()
    Image.fromarray(pixels if len(image) == 3 else pixels[..., 0]).save(
        encoded, "JPEG", quality=JPEG_QUALITY
    )
    return np.asarray(np.atleast_3d(np.asarray(Image.open(encoded))).transpose(2, 0, 1) / 255)
