"""The images that a guard is fitted or measured on, and whatever says their classes."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from relgraph.data.decoding.files import ImageFile, is_file
from relgraph.data.decoding.recipe import Recipe
from relgraph.data.pixels import blocks
from relgraph.data.sources.folders import classified_files, split_folders
from relgraph.data.sources.image_files import image_files
from relgraph.errors import InputError
from relgraph.guard.inputs.containers import (
    as_batch,
    as_labels,
    is_array,
    is_image,
    parts_of,
    unpacked,
)
from relgraph.guard.inputs.stream import as_folder
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.guard.records import UNKNOWN
from relgraph.models.classes import match_classes, names_of_outputs, outputs_by_name
from relgraph.settings import portable

PREDICTED = "predicted"
Batches = Iterator[tuple[Tensor, np.ndarray]]
_log = logging.getLogger(__name__)


class Given:
    """Of files, only `limit` are read, drawn at random."""

    def __init__(self, images: Any, labels: Any, limit: float = math.inf, seed: int = 0) -> None:
        self._is_unlabelled = isinstance(labels, str) and labels == PREDICTED
        self._images, self._labels = images, None if self._is_unlabelled else labels
        self.folder, self._classes = (
            as_folder(images),
            _classes_of(images) if labels is None else None,
        )
        if self.folder is not None:
            self._open(self.folder)
        elif is_file(images):
            raise InputError(f"{ImageFile(images)} is no folder of images")
        elif hasattr(images, "tolist") and not is_array(images):
            self._images = images.tolist()
        elif isinstance(images, Iterator):  # such as a glob's
            first = list(itertools.islice(images, 1))
            self._images = itertools.chain(first, images)
            self._images = list(self._images) if _holds_files(first) else self._images
        self.files: _Files | None = None
        if _holds_files(self._images):
            rows = np.random.default_rng(seed).permutation(len(self._images))
            self.files = _Files(self._images, np.sort(rows[: int(min(limit, len(rows)))]))

    def batches(self, recipe: Recipe | None, as_bytes: bool = False) -> Batches:
        """On the CPU, as bytes or float32. Labels may be UNKNOWN. Files need a `recipe`."""
        labels, count = None if self._labels is None else as_labels(self._labels), 0
        if self.files is not None:
            assert recipe is not None
            _check_counts(len(self._images), labels)
            for row in self.files.rows.tolist():
                file, own = next(unpacked(self._images[row]))
                image = torch.from_numpy(recipe.read(ImageFile(file, row)))[None]
                own = None if self._is_unlabelled else own
                own = _labels_of(own, 1) if labels is None else labels[row : row + 1]
                yield (255 * image).round().byte() if as_bytes else image, own
            return
        if is_array(self._images):
            _check_counts(len(self._images), labels)
        for batch, own in _tensor_batches(self._images, not self._is_unlabelled):
            count += len(batch)
            if labels is None or count <= len(labels):
                yield batch, own if labels is None else labels[count - len(batch) : count]
        _check_counts(count, labels)

    def unit_batches(self, form: TensorForm, size: int) -> Batches:
        """For a fitted guard: on the scale [0, 1], and no smaller than `size` but for the last."""
        waiting, count = list[tuple[Tensor, np.ndarray]](), 0
        for batch, labels in itertools.chain(self.batches(form.recipe), [(None, None)]):
            if batch is not None and labels is not None:
                is_made = self.files is not None
                images = batch if is_made else form.to_unit(as_batch(batch, form.recipe.shape))
                waiting.append((images, labels))
                count += len(batch)
            if count >= (1 if batch is None else size):
                yield torch.cat([b for b, _ in waiting]), np.concatenate([c for _, c in waiting])
                waiting, count = [], 0

    @property
    def names(self) -> list[str]:
        """Of a folder's files, within it and without their suffixes."""
        paths = self._images if self.folder else []
        return [
            portable(path.relative_to(self.folder).with_suffix("").as_posix()) for path in paths
        ]

    def true_classes(
        self, labels: np.ndarray, n_outputs: int, names: Sequence[str] | None
    ) -> tuple[np.ndarray | None, list[str] | None]:
        """The outputs that the batches' labels stand for, if any, and the names that they give."""
        if (labels == UNKNOWN).all():
            return None, None
        if (labels == UNKNOWN).any():
            raise InputError("some of the images have labels, and others have none")
        if not (classes := self._classes) or labels.max() >= len(classes):
            return labels, None
        named = outputs_by_name(classes, n_outputs, names)
        if self.folder is None:
            # A dataset's labels are outputs already, unless its classes' names say otherwise.
            outputs = [named[c] for c in classes] if len(named) == len(classes) else None
            if outputs is None:
                return labels, classes if len(classes) == n_outputs else None
        elif named or len(classes) == n_outputs or _are_numbers(classes, n_outputs):
            outputs = match_classes(classes, n_outputs, names)
        else:
            _log.warning("the folders in %s are none of the model's classes", self.folder)
            return None, None
        return np.array(outputs)[labels], names_of_outputs(classes, outputs, n_outputs)

    def outputs_for(
        self, labels: np.ndarray, n_outputs: int, names: Sequence[str] | None
    ) -> np.ndarray | None:
        """As `true_classes`, for a fitted guard."""
        outputs, _ = self.true_classes(labels, n_outputs, names)
        if outputs is not None and outputs.max() >= n_outputs:
            raise InputError(
                f"the labels go up to {outputs.max()}, and the model has {n_outputs} outputs"
            )
        return outputs

    def _open(self, folder: Path) -> None:
        if self._labels is not None:
            raise InputError(
                f'a folder takes no `labels` but "{PREDICTED}": its subfolders say them'
            )
        held_out = split_folders(folder)[1]
        classified, files = classified_files(held_out), list(image_files(held_out))
        if not files:
            raise InputError(f"{held_out} holds no images")
        if self._is_unlabelled or len(files) >= 2 * len(classified):
            self._images = files
            return
        if n_loose := len(files) - len(classified):
            _log.warning(
                "%d images in %s lie in no class's folder, and are left out", n_loose, held_out
            )
        classes, labels = np.unique([name for _, name in classified], return_inverse=True)
        self._images, self._labels = [path for path, _ in classified], labels
        self._classes = classes.tolist()


@dataclass(frozen=True)
class _Files(Sequence[ImageFile]):
    """Some rows of a list or a dataset, which may open each file when it is asked for."""

    items: Any
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        row = int(self.rows[index])
        return ImageFile(next(unpacked(self.items[row]))[0], row)


def _holds_files(images: Any) -> bool:
    is_indexed = hasattr(images, "__getitem__") and hasattr(images, "__len__")
    if not is_indexed or is_array(images) or isinstance(images, dict | IterableDataset):
        return False
    return len(images) > 0 and is_file(next(unpacked(images[0]), [None])[0])


def _classes_of(images: Any) -> list[str] | None:
    """As torchvision's datasets name them."""
    if isinstance(images, DataLoader | Subset):
        return _classes_of(images.dataset)
    classes = getattr(images, "classes", None)
    is_usable = isinstance(classes, list) and not getattr(images, "target_transform", None)
    numbers = list(getattr(images, "class_to_idx", {}).values())
    is_renumbered = numbers != list(range(len(numbers)))  # to the model's outputs, by its user
    return list(map(str, classes or ())) if is_usable and not is_renumbered else None


def _are_numbers(classes: Sequence[str], n_outputs: int) -> bool:
    return all(name.isdecimal() for name in classes) and min(map(int, classes)) < n_outputs


def _tensor_batches(images: object, reads_labels: bool) -> Batches:
    shape, are_bytes = None, None
    for part, given_labels in parts_of(images):
        if is_file(part):
            raise InputError("give files as a list, a Dataset or a folder, and without tensors")
        part = [part] if is_image(part) and part is not images else part
        if not (is_array(part) or isinstance(part, list | tuple)):
            as_batch(part, shape)  # words the refusal
        labels = _labels_of(given_labels if reads_labels else None, len(part))
        for rows in blocks(np.arange(len(part)), math.prod(np.shape(part[0])) if len(part) else 1):
            batch = as_batch(part[rows[0] : rows[-1] + 1], shape).detach().cpu()
            if are_bytes not in (None, batch.dtype == torch.uint8):
                raise InputError("the images must be all uint8, or all floats")
            shape, are_bytes = tuple(batch.shape[1:]), batch.dtype == torch.uint8
            yield batch if are_bytes else batch.float(), labels[rows]


def _labels_of(given: object, count: int) -> np.ndarray:
    labels = np.full(count, UNKNOWN) if given is None else as_labels(given)
    _check_counts(count, labels)
    return labels


def _check_counts(count: int, labels: np.ndarray | None) -> None:
    if labels is not None and len(labels) != count:
        raise InputError(f"there are {count} images and {len(labels)} labels")
