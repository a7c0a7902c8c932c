"""Taking a user's images and labels, in whichever container, with every check made."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from relgraph.data.pixels import blocks
from relgraph.data.sources.arrays import parse_labels
from relgraph.errors import InputError
from relgraph.guard.tensor_form import TensorForm


def image_batches(images: object, form: TensorForm, size: int) -> Iterator[Tensor]:
    """In [0, 1], from a tensor, an array, or a loader of images or of (images, labels, ...)."""
    shape, waiting, n_waiting = form.recipe.shape, [], 0
    for part, _ in _parts(images):
        for rows in _slices(part, size):
            waiting.append(form.to_unit(_as_batch(rows, shape)))
            if (n_waiting := n_waiting + len(waiting[-1])) >= size:
                yield torch.cat(waiting) if len(waiting) > 1 else waiting[0]
                waiting, n_waiting = [], 0
    if n_waiting:
        yield torch.cat(waiting)


def refuse_dropped_images(images: object) -> None:
    if isinstance(images, DataLoader) and images.drop_last:
        sampler: Any = images.sampler
        if not hasattr(sampler, "__len__") or len(sampler) % (images.batch_size or 1):
            raise InputError(
                "the DataLoader's `drop_last` leaves its last images without a verdict"
            )


def labelled_batches(images: Any, labels: Any) -> Iterator[tuple[Tensor, np.ndarray]]:
    """On the CPU, as bytes or float32, with their labels."""
    if labels is None and hasattr(images, "shape"):
        raise InputError("give `labels`, or a DataLoader of (images, labels)")
    shape, are_bytes = None, None
    for part, given_labels in _parts(images) if labels is None else [(images, labels)]:
        if given_labels is None:
            raise InputError("the DataLoader must give (images, labels)")
        classes = _as_labels(given_labels)
        part = [part] if labels is None and _is_image(part) and len(classes) == 1 else part
        if len(classes) != len(part):
            raise InputError(f"there are {len(part)} images and {len(classes)} labels")
        for rows in blocks(np.arange(len(part)), math.prod(np.shape(part[0])) if len(part) else 1):
            batch = _as_batch(part[rows[0] : rows[-1] + 1], shape).detach().cpu()
            if are_bytes not in (None, batch.dtype == torch.uint8):
                raise InputError("the images must be all uint8, or all floats")
            shape, are_bytes = tuple(batch.shape[1:]), batch.dtype == torch.uint8
            yield batch if are_bytes else batch.float(), classes[rows]


def _parts(given: Any) -> Iterator[tuple[Any, Any]]:
    """Each image or batch that a container holds, with its labels or None."""
    if hasattr(given, "shape") or isinstance(given, str | bytes | dict) or not _is_iterable(given):
        yield given, None
    else:
        has_fields = isinstance(given, DataLoader) and given.collate_fn is default_collate
        for item in given:
            if has_fields and isinstance(item, list | tuple) and len(item) > 1:
                yield item[0], item[1]
            else:
                yield from _unpacked(item)


def _slices(part: Any, size: int) -> Iterable[object]:
    if len(getattr(part, "shape", ())) != 4:
        return [part]
    return (part[start : start + size] for start in range(0, max(len(part), 1), size))


def _is_iterable(given: object) -> bool:
    return isinstance(given, Iterable) or hasattr(given, "__getitem__")


def _unpacked(item: object) -> Iterator[tuple[object, object]]:
    """A list or tuple is (images, labels, ...), or else more of the same, as from `collate_fn`."""
    if not isinstance(item, list | tuple):
        yield item, None
    elif len(item) > 1 and _starts_with_images(*item[:2]):
        yield item[0], item[1]
    else:
        for inner in item:
            yield from _unpacked(inner)


def _starts_with_images(first: object, second: object) -> bool:
    """Whether `second` only says something about `first`."""
    if isinstance(first, list | tuple):
        return bool(first) and all(map(_is_image, first)) and not _holds_images(second)
    n_axes = getattr(first, "ndim", 0)
    return n_axes in (3, 4) and getattr(second, "ndim", 0) != n_axes


def _is_image(given: object) -> bool:
    return getattr(given, "ndim", 0) == 3


def _holds_images(given: object) -> bool:
    return isinstance(given, list | tuple) and any(map(_is_image, given))


def _as_batch(images: object, shape: tuple[int, ...] | None) -> Tensor:
    """NCHW, as bytes or floats. With `shape`, one CHW image is a batch of one."""
    if isinstance(images, list | tuple) and images and all(hasattr(i, "shape") for i in images):
        first = _as_batch(images[0][None], shape)
        batches = [_as_batch(image[None], tuple(first.shape[1:])) for image in images]
        if len({batch.dtype == torch.uint8 for batch in batches}) > 1:
            raise InputError("the images must be all uint8, or all floats")
        return torch.cat(batches)
    if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
        images = torch.tensor(np.ascontiguousarray(images, images.dtype.newbyteorder("=")))
    if not isinstance(images, Tensor):
        raise InputError(
            f"images must be a tensor or an array of numbers, not {type(images).__name__}"
        )
    batch = images[None] if tuple(images.shape) == shape else images
    if batch.ndim != 4 or (shape is not None and tuple(batch.shape[1:]) != shape):
        expected = ", ".join(map(str, shape or ("channels", "height", "width")))
        raise InputError(f"images must have the shape (N, {expected}), not {tuple(images.shape)}")
    if not batch.is_floating_point() and batch.dtype != torch.uint8:
        raise InputError(f"images must be uint8, or floats in [0, 1], not {batch.dtype}")
    return batch


def _as_labels(labels: Any) -> np.ndarray:
    array = np.atleast_1d(labels.cpu().numpy() if isinstance(labels, Tensor) else labels)
    if array.dtype.kind not in "buif":
        raise InputError("labels must be the indices of the model's outputs, not names")
    return parse_labels(array, "labels")[0] if len(array) else array
