"""Arrays of images: their blocks, their axes and their channels."""

from collections.abc import Iterator

import numpy as np

from relgraph.errors import InputError

BLOCK_BYTES = 32 << 20


_CHANNEL_COUNTS = (1, 3, 4)


def blocks(rows: np.ndarray, values_per_image: int) -> Iterator[np.ndarray]:
    size = max(1, BLOCK_BYTES // (4 * values_per_image))
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


def convert_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Make (..., C, H, W) images grayscale or colour, keeping their type."""
    if images.shape[-3] == channels:
        return images
    if channels == 3:
        return np.repeat(images[..., :1, :, :], 3, axis=-3)
    luma = np.einsum("...chw,c->...hw", images[..., :3, :, :], [0.299, 0.587, 0.114])
    rounded = luma if images.dtype.kind == "f" else luma.round()
    return np.asarray(rounded[..., None, :, :].astype(images.dtype))


def to_nchw(images: np.ndarray, layout: str | None, where: str) -> np.ndarray:
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4:
        raise InputError(
            f"{where}: each image has the shape {images.shape[1:]}. Reshape the array to "
            "(N, height, width), with any channels before the height or after the width"
        )
    first, last = (images.shape[axis] in _CHANNEL_COUNTS for axis in (1, 3))
    if layout is None and first == last:
        raise InputError(
            f"{where}: the image shape {images.shape[1:]} does not tell where the channels are. "
            "Set `layout` to nchw or nhwc"
        )
    channels_last = layout == "nhwc" if layout else last
    return images.transpose(0, 3, 1, 2) if channels_last else images
