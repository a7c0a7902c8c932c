"""Room for the kept edges of many images, which a selector fills."""

from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from relgraph.storage.tables import Ragged

CPU = torch.device("cpu")


class KeptEdges(NamedTuple):
    """Row i of `targets` and `values` starts with `counts[i]` edges, by source and target."""

    out_degree: Tensor
    degree: Tensor
    targets: Tensor
    values: Tensor
    counts: Tensor

    @classmethod
    def empty(cls, n_images: int, n_nodes: int, capacity: int, device: torch.device = CPU) -> Self:
        counts = torch.zeros(n_images, dtype=torch.int64, device=device)
        degrees = counts.new_zeros((2, n_images, n_nodes), dtype=torch.int32)
        lists = (
            counts.new_empty(n_images, capacity, dtype=t) for t in (torch.int32, torch.float32)
        )
        return cls(degrees[0], degrees[1], next(lists), next(lists), counts)

    def rows(self, images: slice) -> "KeptEdges":
        return KeptEdges(*(array[images] for array in self))

    def columns(self, n_measured: int) -> dict[str, Tensor | Ragged]:
        """Without the gaps that short lists leave."""
        counts = self.counts.cpu().numpy()
        targets, values = (
            Ragged.from_lengths(cast(np.ndarray, self._closed_up(rows, counts)), counts)
            for rows in (self.targets, self.values)
        )
        degrees = {name: getattr(self, name)[:, :n_measured] for name in ("out_degree", "degree")}
        return degrees | {"target": targets, "relevance": values}

    def _closed_up(self, rows: Tensor, counts: np.ndarray) -> Tensor:
        capacity = rows.shape[1]
        if not rows.is_cpu:
            return rows[torch.arange(capacity, device=rows.device) < self.counts[:, None]]
        # In place, since these may be the lists of a whole dataset.
        flat, offsets = rows.numpy().reshape(-1), np.cumsum(counts) - counts
        for image in np.flatnonzero(offsets != capacity * np.arange(len(counts))):
            edges = flat[image * capacity :][: counts[image]]
            flat[offsets[image] :][: len(edges)] = edges
        return rows.view(-1)[: counts.sum()]
