"""Adversarial sets made elsewhere: an .npz of images `x` and their `source_id`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from relgraph.data.decoding.levels import to_unit_range
from relgraph.data.pixels import to_nchw
from relgraph.data.sources.npz import DiskArray, NpzFile
from relgraph.data.store import Dataset, file_names
from relgraph.errors import InputError
from relgraph.settings import portable


def find_sources(file: NpzFile, dataset: Dataset) -> np.ndarray:
    """Each copy's source, as a row of `dataset.held_out`; -1 where it is not held out."""
    ids, held_out = file.load("source_id"), dataset.held_out
    if ids.dtype.kind in "US" and "name" in dataset.columns:
        keys: list[object] = [portable(Path(name).as_posix()) for name in ids.astype(str)]
        candidates: list[object] = list(file_names(held_out))
        known = set(file_names(dataset))
    elif ids.dtype.kind in "iu":
        keys, candidates = ids.tolist(), held_out.read("source_id").tolist()
        known = set(dataset.read("source_id").tolist())
    else:
        raise InputError(
            f"{file.path}: `source_id` must hold whole numbers, or for an image folder its files' "
            "relative paths"
        )
    given = dataset.header["parameters"]["dataset"]
    leaves_out = given.get("max_held_out") or given.get("max_train") or dataset.header["n_repeats"]
    if not leaves_out and (strangers := [key for key in keys if key not in known]):
        raise InputError(f"{file.path}: the source {strangers[0]!r} is not in the dataset")
    row_of = {key: row for row, key in enumerate(candidates)}
    rows = np.array([row_of.get(key, -1) for key in keys])
    if (rows < 0).all():
        raise InputError(f"{file.path}: none of its sources is a held-out image of the dataset")
    return rows


def read_copies(
    images: DiskArray, rows: np.ndarray, dataset: Dataset, size: int, where: str
) -> Iterator[np.ndarray]:
    """The copies in batches, as float32 NCHW on the scale [0, 1]."""
    layout = "nchw" if images.shape[1:] == dataset.shape else "nhwc"
    scale = images.scale(dataset.given_white, where)
    for start in range(0, len(rows), size):
        batch = to_nchw(images[rows[start : start + size]], layout, where)
        if batch.shape[1:] != dataset.shape:
            raise InputError(
                f"{where}: its images have the shape {images.shape[1:]}, and the dataset's "
                f"{dataset.shape}"
            )
        yield to_unit_range(batch, scale)
