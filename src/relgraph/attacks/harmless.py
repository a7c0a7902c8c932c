"""Changes that no attacker made, on which a detector should stay quiet."""

import io
from typing import Any

import numpy as np
from PIL import Image

from relgraph.storage.tables import Derived, Table

HARMLESS = ("noise", "jpeg")
JPEG_QUALITY = 75


class Changed(Derived):
    """The same rows, with each image changed as it is read."""

    def __init__(self, table: Table, seed: int, kind: str, eps: float = 0.0) -> None:
        super().__init__(table)
        self._seed, self._kind, self._eps = seed, kind, eps

    def take(self, column: str, rows: np.ndarray) -> Any:
        values = self._table.take(column, rows)
        if column == "image":
            values = values.copy()
            for image, source in zip(values, self._table.take("source_id", rows), strict=True):
                image[:] = _jpeg(image) if self._kind == "jpeg" else self._noisy(image, source)
        return values

    def _noisy(self, image: np.ndarray, source: int) -> np.ndarray:
        """±ε on every pixel: as large as FGSM's change, in a random direction."""
        signs = np.random.default_rng([self._seed, source]).choice([-1, 1], image.shape)
        return (image + self._eps * signs).clip(0, 1)


def _jpeg(image: np.ndarray) -> np.ndarray:
    if len(image) not in (1, 3):
        return np.concatenate([_jpeg(channel[None]) for channel in image])
    pixels = (image * 255).round().astype(np.uint8).transpose(1, 2, 0)
    encoded = io.BytesIO()
    Image.fromarray(pixels if len(image) == 3 else pixels[..., 0]).save(
        encoded, "JPEG", quality=JPEG_QUALITY
    )
    return np.atleast_3d(np.asarray(Image.open(encoded))).transpose(2, 0, 1) / 255
