"""The images that a guard is fitted on. Past a few hundred megabytes, they wait on disk."""

import math
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from relgraph.data.duplicates import Seen, image_digests
from relgraph.data.pixels import blocks
from relgraph.data.split import CALIBRATION_SHARE, Part, shuffle_splits, split_held_out
from relgraph.detectors.statistics.conformal import images_needed
from relgraph.errors import InputError
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.storage.tables import Column, MemoryTable, SideBySide, Table

FEWEST_IMAGES = 200
_MOST_SPARE_BYTES = 2 << 30
_MOST_BYTES_IN_MEMORY = 256 << 20


class _Drawn(NamedTuple):
    lot: float
    position: int
    offset: int
    label: int
    digest: bytes


class Sample:
    """At most `limit` distinct images, drawn evenly from all, so a loader may be sorted by class.

    Its file has no name, and is gone when `stack` closes.
    """

    def __init__(
        self,
        batches: Iterable[tuple[Tensor, np.ndarray]],
        limit: float,
        seed: int,
        stack: ExitStack,
        spare: int = 0,
    ) -> None:
        """It takes up to `spare` further images, as far as those fit into a few gigabytes."""
        self._file = stack.enter_context(SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY))  # noqa: SIM115
        kept: list[_Drawn] = []
        rng, seen, n_before, bar = np.random.default_rng(seed), Seen(), 0, 1.0
        for batch, classes in batches:
            self._blank, pixels = batch[:0].clone(), np.ascontiguousarray(batch.numpy())
            lots, digests = rng.random(len(batch)), image_digests(pixels)
            for row in np.flatnonzero(seen.are_new(digests) & (lots < bar)):
                where = n_before + int(row), self._file.tell()
                kept.append(_Drawn(lots[row], *where, classes[row], digests[row]))
                self._file.write(pixels[row].tobytes())
            most = limit + min(spare, _MOST_SPARE_BYTES // max(1, pixels[:1].nbytes))
            if len(kept) > most:
                kept = sorted(kept)[: int(most)]
                bar = kept[-1].lot
            n_before += len(batch)
        if not kept:
            raise InputError("there are no images")
        self._drawn = sorted(kept, key=lambda drawn: drawn.position)
        self.n_given, self.labels = n_before, np.array([drawn.label for drawn in self._drawn])

    def __len__(self) -> int:
        return len(self._drawn)

    def as_given(self, rows: np.ndarray) -> Tensor:
        images = self._blank.new_empty(len(rows), *self._blank.shape[1:])
        for image, row in zip(images.numpy(), rows, strict=True):
            self._file.seek(self._drawn[row].offset)
            self._file.readinto(image)
        return images

    def extremes(self) -> Tensor:
        """Two images, which hold the lowest and the highest value of each pixel."""
        result = self.as_given(np.zeros(2, int))
        for rows in blocks(np.arange(len(self)), result[0].numel()):
            result = torch.stack(torch.cat([result, self.as_given(rows)]).aminmax(dim=0))
        return result

    @property
    def fingerprint(self) -> list[object]:
        return [(drawn.position, int(drawn.label), drawn.digest) for drawn in self._drawn]

    def table(self, form: TensorForm) -> Table:
        """Each `image` on the scale [0, 1], with its place among those given as `source_id`."""
        positions = np.array([drawn.position for drawn in self._drawn])
        return SideBySide(MemoryTable({"source_id": positions}), _UnitImages(self, form))

    def split(
        self, form: TensorForm, labels: np.ndarray, fpr: float, seed: int, most: int
    ) -> Table:
        """In the order and the parts that the pipeline gives a dataset without a training split.

        Images past the first `most` are for training.
        """
        count, needed = min(len(self), most), max(FEWEST_IMAGES, images_to_calibrate(fpr))
        if count < needed:
            raise InputError(
                f"a false alarm rate of {fpr:g} needs at least {needed} images, not {count}. "
                "Identical images count once"
            )
        rng = np.random.default_rng(seed)
        _, order = shuffle_splits(labels, np.zeros(len(labels), bool), rng)
        parts = np.full(len(order), Part.TRAIN, np.uint8)
        parts[:count] = split_held_out(labels[order[:count]], None, True, rng)
        labelled = SideBySide(MemoryTable({"label": labels}), self.table(form))
        return SideBySide(MemoryTable({"part": parts}), labelled.select(order))


def images_to_calibrate(fpr: float) -> int:
    return math.ceil(images_needed(fpr) / CALIBRATION_SHARE)


class _UnitImages(Table):
    def __init__(self, sample: Sample, form: TensorForm) -> None:
        self._sample, self._form = sample, form

    @property
    def columns(self) -> Collection[str]:
        return ["image"]

    def __len__(self) -> int:
        return len(self._sample)

    def take(self, column: str, rows: np.ndarray) -> Column:
        return self._form.to_unit(self._sample.as_given(rows)).numpy()
