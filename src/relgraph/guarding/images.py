"""Taking a user's images and labels, in whichever container, with every check made."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relgraph.attacks.checked import check_unit_range
from relgraph.data.arrays import parse_labels
from relgraph.errors import InputError


def as_images(images: Any, shape: tuple[int, ...] | None = None) -> Tensor:
    """A float32 NCHW batch in [0, 1] on the CPU. With `shape`, one CHW image is a batch of one."""
    if isinstance(images, list | tuple) and images and all(hasattr(i, "shape") for i in images):
        return torch.cat([as_images(image[None], shape) for image in images])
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
    batch = batch.detach().cpu().float().contiguous() / (255 if batch.dtype == torch.uint8 else 1)
    if len(batch):
        check_unit_range(batch, "the images")
    return batch


def image_batches(images: Any, shape: tuple[int, ...], size: int) -> Iterable[Tensor]:
    """From a tensor, an array, or a loader of images or of (images, labels, ...)."""
    if hasattr(images, "shape") and len(images.shape) == 4:
        for start in range(0, max(len(images), 1), size):
            yield as_images(images[start : start + size], shape)
    elif hasattr(images, "shape") or not isinstance(images, Iterable) or isinstance(images, str):
        yield as_images(images, shape)
    else:
        for batch in images:
            yield as_images(batch[0] if isinstance(batch, list | tuple) else batch, shape)


def labelled_sample(
    images: Any, labels: Any, limit: int, rng: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """At most `limit` images, drawn evenly from all, so that a loader may be sorted by class."""
    if labels is None and hasattr(images, "shape"):
        raise InputError("give `labels`, or a DataLoader of (images, labels)")
    kept: list[tuple[float, Tensor, int]] = []
    for batch in images if labels is None else [(images, labels)]:
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise InputError("the DataLoader must give (images, labels)")
        own = _as_labels(batch[1])
        if len(own) != len(batch[0]):
            raise InputError(f"there are {len(batch[0])} images and {len(own)} labels")
        draws = rng.random(len(own))
        for row in np.argsort(draws)[:limit]:
            shape = tuple(kept[0][1].shape[1:]) if kept else None
            kept.append((draws[row], as_images(batch[0][row : row + 1], shape), own[row]))
        if len(kept) > 1.25 * limit:
            kept = sorted(kept, key=lambda entry: entry[0])[:limit]
    kept = sorted(kept, key=lambda entry: entry[0])[:limit]
    if not kept:
        raise InputError("there are no images")
    return torch.cat([image for _, image, _ in kept]), np.array([label for *_, label in kept])


def _as_labels(labels: Any) -> np.ndarray:
    array = labels.cpu().numpy() if isinstance(labels, Tensor) else np.atleast_1d(labels)
    if array.dtype.kind not in "buif":
        raise InputError("labels must be the indices of the model's outputs, not names")
    return parse_labels(array, "labels")[0] if len(array) else array
