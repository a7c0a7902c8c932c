"""Finding images and labels in whichever container a user gives, with every check made."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from relgraph.data.decoding.files import is_file
from relgraph.data.sources.arrays import parse_labels
from relgraph.errors import InputError

_IMAGE_KEYS, _LABEL_KEYS = ("pixel_values", "image", "img"), ("label", "labels")


def refuse_dropped_images(images: object) -> None:
    if isinstance(images, DataLoader) and images.drop_last:
        sampler: Any = images.sampler
        if not hasattr(sampler, "__len__") or len(sampler) % (images.batch_size or 1):
            raise InputError(
                "the DataLoader's `drop_last` leaves its last images without a verdict"
            )


def parts_of(given: Any) -> Iterator[tuple[Any, Any]]:
    """Each file, image or batch that a container holds, with its labels or None."""
    if is_file(given) or is_array(given) or isinstance(given, Mapping) or not _is_iterable(given):
        yield from unpacked(given)
    elif (
        isinstance(given, Dataset) and isinstance(given, Sized) and not isinstance(given, Iterable)
    ):
        for index in range(len(given)):
            yield from unpacked(given[index])
    else:
        has_fields = isinstance(given, DataLoader) and given.collate_fn is default_collate
        for item in given:
            if has_fields and isinstance(item, list | tuple) and len(item) > 1:
                yield item[0], item[1]
            else:
                yield from unpacked(item)


def is_array(given: object) -> bool:
    """Of images, and not of their paths."""
    is_flat = len(getattr(given, "shape", ())) == 1
    holds_files = is_flat and getattr(getattr(given, "dtype", None), "kind", "") in ("O", "U", "T")
    return hasattr(given, "shape") and not holds_files and not hasattr(given, "column_names")


def _is_iterable(given: object) -> bool:
    return isinstance(given, Iterable) or hasattr(given, "__getitem__")


def unpacked(item: object) -> Iterator[tuple[Any, Any]]:
    """A list or tuple is (images, labels, ...), or else more of the same, as from `collate_fn`."""
    if isinstance(item, Mapping):
        image, label = (
            next((item[k] for k in ks if k in item), None) for ks in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        yield item if image is None else image, label
    elif not isinstance(item, list | tuple):
        yield item, None
    elif len(item) > 1 and _starts_with_images(*item[:2]):
        yield item[0], item[1]
    else:
        for inner in item:
            yield from unpacked(inner)


def _starts_with_images(first: object, second: object) -> bool:
    """Whether `second` only says something about `first`."""
    if isinstance(first, list | tuple):
        return bool(first) and all(map(is_image, first)) and not _holds_images(second)
    if is_file(first):
        return isinstance(second, Number) or getattr(second, "ndim", 2) < 2
    n_axes = getattr(first, "ndim", 0)
    return n_axes in (3, 4) and getattr(second, "ndim", 0) != n_axes


def is_image(given: object) -> bool:
    return getattr(given, "ndim", 0) == 3 or is_file(given)


def _holds_images(given: object) -> bool:
    return isinstance(given, list | tuple) and any(map(is_image, given))


def as_batch(images: object, shape: tuple[int, ...] | None) -> Tensor:
    """NCHW, as bytes or floats. With `shape`, one CHW image is a batch of one."""
    if isinstance(images, list | tuple) and images and all(hasattr(i, "shape") for i in images):
        first = as_batch(images[0][None], shape)
        batches = [as_batch(image[None], tuple(first.shape[1:])) for image in images]
        if len({batch.dtype == torch.uint8 for batch in batches}) > 1:
            raise InputError("the images must be all uint8, or all floats")
        return torch.cat(batches)
    if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
        images = torch.tensor(np.ascontiguousarray(images, images.dtype.newbyteorder("=")))
    if not isinstance(images, Tensor):
        raise InputError(
            "images must be files, bytes, PIL images, or a tensor or an array of numbers, not "
            + type(images).__name__
        )
    batch = images[None] if tuple(images.shape) == shape else images
    if batch.ndim != 4 or (shape is not None and tuple(batch.shape[1:]) != shape):
        expected = ", ".join(map(str, shape or ("channels", "height", "width")))
        raise InputError(f"images must have the shape (N, {expected}), not {tuple(images.shape)}")
    if not batch.is_floating_point() and batch.dtype != torch.uint8:
        raise InputError(f"images must be uint8, or floats in [0, 1], not {batch.dtype}")
    return batch


def as_labels(labels: Any) -> np.ndarray:
    array = np.atleast_1d(labels.cpu().numpy() if isinstance(labels, Tensor) else labels)
    if array.dtype.kind not in "buif":
        raise InputError("labels must be the indices of the model's outputs, not names")
    return parse_labels(array, "labels")[0] if len(array) else array
