"""What can be known of an adversarial set made elsewhere before any job runs."""

from typing import Literal

from relgraph.data.npz import NpzFile
from relgraph.errors import InputError
from relgraph.settings import Positive, Settings


class ExternalSettings(Settings):
    eps: Positive | None = None
    """Refuse the set if it changes an image by more."""
    norm: Literal["linf", "l2"] = "linf"


def count_images(file: NpzFile) -> int:
    if "x" not in file.keys or "source_id" not in file.keys:
        raise InputError(f"{file.path} must hold x and source_id; it holds {', '.join(file.keys)}")
    images, ids = file.shape("x"), file.shape("source_id")
    if not images or not images[0] or ids != images[:1]:
        raise InputError(f"{file.path}: `x` has the shape {images}, and `source_id` {ids}")
    return images[0]
