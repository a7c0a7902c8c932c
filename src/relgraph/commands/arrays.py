"""Reading the images of an .npy or .npz file, as a guard takes them."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from relgraph.data.decoding.levels import to_unit_range
from relgraph.data.pixels import blocks, to_nchw
from relgraph.data.sources.npz import DiskArray, NpzFile
from relgraph.errors import InputError, printable
from relgraph.guard.inputs.tensor_form import TensorForm

_IMAGE_KEYS, _LABEL_KEYS = ("x", "images", "x_test"), ("y", "labels", "y_test")


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def labels_in(path: Path) -> np.ndarray | None:
    """Those that go with its images."""
    keys = NpzFile(path).keys if path.suffix.lower() == ".npz" else []
    key = next((y for x, y in zip(_IMAGE_KEYS, _LABEL_KEYS, strict=True) if x in keys), None)
    return NpzFile(path).load(key) if key and key in keys else None


def open_array(path: Path, stack: ExitStack, passed_over: list[str]) -> DiskArray:
    if path.suffix.lower() == ".npy":
        return DiskArray(path)
    file = NpzFile(path)
    keys = file.keys if len(file.keys) == 1 else [key for key in _IMAGE_KEYS if key in file.keys]
    if not keys:
        raise InputError(f"{path} holds {', '.join(file.keys)}: name the images `x`")
    passed_over += [f"`{key}` in {printable(path)}" for key in file.keys if key != keys[0]]
    return stack.enter_context(file.on_disk(keys[0], None))


def images_of(array: DiskArray, form: TensorForm, where: str) -> Iterator[np.ndarray]:
    channels, height, width = shape = form.recipe.shape
    single = [shape, (height, width, channels), *[(height, width)] * (channels == 1)]
    is_single = array.shape in single
    if not is_single and (array.shape[1:] not in single or not len(array)):
        raise InputError(
            f"{where} has the shape {array.shape}, and the guard takes images of {shape}"
        )
    rows = np.arange(len(array))
    is_made = form.is_normalised and array[rows[:1]].dtype.kind == "f"
    scale = 1 if is_made else array.scale(form.recipe.white, where)
    for chosen in [rows] if is_single else blocks(rows, channels * height * width):
        block = array[chosen][None] if is_single else array[chosen]
        block = to_nchw(block, "nchw" if block.shape[1:] == shape else "nhwc", where)
        images = to_unit_range(block, scale)
        yield from images if is_made else form.from_unit(images)
