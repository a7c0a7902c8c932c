"""Keeping the strongest edges of a batch with the kernel, a group of layers at a time."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from relgraph.graphs.compiled.running import over_images
from relgraph.graphs.selection.cpu.kernel import select_edges
from relgraph.graphs.selection.groups import Group, check_finite
from relgraph.graphs.selection.kept import KeptEdges

_SCANNED_PER_KEPT = 100  # edges that take as long


class KernelSelector:
    def __init__(self) -> None:
        self._joined: dict[int, tuple[list[Tensor], np.ndarray, np.ndarray]] = {}
        self._cutoffs: dict[int, np.ndarray] = {}

    def fill(self, groups: Iterable[Group], kept: KeptEdges) -> None:
        for group in groups:
            if group.budget:
                self._append(group, group.budget, *group.targets, group.first_source, kept)

    def strongest(self, group: Group, budget: int) -> tuple[Tensor, Tensor]:
        """Each image's places and relevances, both padded with 0 to `budget`."""
        n_rows, widest = group.shapes[:, 0].sum(), group.shapes[:, 1].max()
        kept = KeptEdges.empty(len(group.sample), max(n_rows, widest), budget)
        kept.targets[:] = kept.values[:] = 0
        # As if each column were a node, so that the lists get columns for targets.
        columns = np.arange(widest, dtype=np.int32)
        self._append(group, budget, columns, np.zeros(n_rows, np.int64), 0, kept)
        places = kept.targets.numpy().astype(np.int64)
        for row, counts, total in zip(places, kept.out_degree.numpy(), kept.counts, strict=True):
            row[:total] += np.repeat(group.row_starts[:-1], counts[:n_rows])
        return torch.from_numpy(places), kept.values

    def _append(
        self,
        group: Group,
        budget: int,
        targets: np.ndarray,
        starts: np.ndarray,
        first_source: int,
        kept: KeptEdges,
    ) -> None:
        if group.factors:
            inputs, scales = (_finite(group.joined(factor)) for factor in ("inputs", "scales"))
            weights, peaks = self._join_weights(group)
            _refuse_overflow(group, inputs, peaks, scales)
        else:
            weights, (n_rows, n_columns) = _finite(group.formed(slice(None))), group.shapes[0]
            inputs, scales = np.ones((1, n_columns), np.float32), np.ones((1, n_rows), np.float32)
            peaks = np.full(n_rows, np.inf, np.float32)
        sizes = np.column_stack([group.shapes, group.shapes.prod(1)])
        blocks = np.column_stack([group.shapes, np.cumsum(sizes, 0) - sizes])
        arguments = blocks, inputs, weights, scales, peaks, targets, starts, budget, first_source
        n_images, lists = len(kept.counts), [tensor.numpy() for tensor in kept]
        guess = self._cutoffs.setdefault(group.first_source, np.zeros(1, np.float32))
        over_images(
            lambda *rows: select_edges(*arguments, guess, *lists, *rows),
            n_images,
            n_images * (budget + group.n_places // _SCANNED_PER_KEPT),
        )

    def _join_weights(self, group: Group) -> tuple[np.ndarray, np.ndarray]:
        weights = [part.weight for part in group.factors]
        known = self._joined.get(group.first_source)
        if known is None or list(map(id, known[0])) != list(map(id, weights)):
            flat = _finite(torch.cat([weight.flatten() for weight in weights])[None])
            peaks = _finite(torch.cat([weight.abs().amax(1) for weight in weights]))
            known = self._joined[group.first_source] = weights, flat, peaks
        return known[1:]


def _refuse_overflow(
    group: Group, inputs: np.ndarray, peaks: np.ndarray, scales: np.ndarray
) -> None:
    """The kernel would pass over such an edge. Edges are formed only where a bound allows one."""
    largest = [
        np.maximum(factor.max(1), -factor.min(1)).astype(np.float64) for factor in (inputs, scales)
    ]
    bounds = largest[0] * peaks.max() * np.maximum(largest[1], 1)
    for image in np.flatnonzero(bounds > np.finfo(np.float32).max / 2):
        check_finite(group.formed(slice(image, image + 1)).abs().max())


def _finite(values: Tensor) -> np.ndarray:
    values = values.detach().float().contiguous()
    check_finite(values.sum())
    return values.numpy()
