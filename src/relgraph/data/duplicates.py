"""Identical images count once. Split apart, they would test a detector on what it was fitted on."""

import hashlib
from collections.abc import Iterable

import numpy as np


def image_digests(images: np.ndarray) -> list[bytes]:
    return [hashlib.sha256(np.ascontiguousarray(image).data).digest() for image in images]


class Seen:
    def __init__(self) -> None:
        self._digests: set[bytes] = set()
        self.n_repeats = 0

    def are_new(self, digests: Iterable[bytes]) -> np.ndarray:
        """A mask of those that appear for the first time."""
        mask = []
        for digest in digests:
            mask.append(digest not in self._digests)
            self._digests.add(digest)
        self.n_repeats += mask.count(False)
        return np.array(mask, bool)
