"""Edge lists as tensors on a device, a few images at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from relgraph.runtime import fitting_batch
from relgraph.storage.columns import Ragged

_BYTES_PER_EDGE = 256  # with the lanes that importance takes at the least


def in_batches(target: Ragged, n_nodes: int, device: torch.device) -> Iterator[np.ndarray]:
    """The rows of each batch."""
    longest = int(target.lengths.max(initial=0))
    size = fitting_batch(_BYTES_PER_EDGE * (longest + n_nodes), device, 256)
    for start in range(0, len(target), size):
        yield np.arange(start, min(start + size, len(target)))


def edge_ends(
    out_degree: np.ndarray, target: Ragged, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """The image, source and target of every edge, in that order."""
    counts, targets = (torch.tensor(a, device=device).long() for a in (out_degree, target.values))
    owners = torch.repeat_interleave(counts.flatten(), output_size=len(targets))
    return owners // counts.shape[1], owners % counts.shape[1], targets
