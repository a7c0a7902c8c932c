"""Keeping the strongest edges of a batch, a group of layers at a time."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relgraph.errors import InputError
from relgraph.graphs.edges import Edges, Factored
from relgraph.graphs.network import Network
from relgraph.graphs.selection_kernel import N_COLUMNS, select_edges
from relgraph.graphs.threads import over_images
from relgraph.graphs.weighted import Layer
from relgraph.storage.columns import Ragged


def budgets(network: Network, keep: float) -> list[int]:
    """K for each group of layers that shares a cutoff: the whole head, or else every layer."""
    share = Fraction(str(keep))  # as typed: in floats, 0.29 · 100 is 28.999…
    counts = [layer.wiring.n_edges for layer in network.layers]
    if network.is_head:
        return [math.floor(share * sum(counts))]
    return [max(1, math.floor(share * count)) for count in counts]


def groups_of(
    network: Network, layers: Iterable[tuple[Layer, Edges]]
) -> Iterable[list[tuple[Layer, Edges]]]:
    return [list(layers)] if network.is_head else ([pair] for pair in layers)


class EdgeLists:
    """The kept edges of many images, each image's in order of source and target."""

    def __init__(self, n_images: int, n_nodes: int, capacity: int) -> None:
        self.out_degree = np.zeros((n_images, n_nodes), np.int32)
        self.degree = np.zeros((n_images, n_nodes), np.int32)
        self.targets = np.empty((n_images, capacity), np.int32)
        self.values = np.empty((n_images, capacity), np.float32)
        self.counts = np.zeros(n_images, np.int64)

    def rows(self, images: slice) -> tuple[np.ndarray, ...]:
        arrays = self.out_degree, self.degree, self.targets, self.values, self.counts
        return tuple(array[images] for array in arrays)

    def columns(self, n_measured: int) -> dict[str, Any]:
        """Close the gaps that short lists leave, in place."""
        capacity = self.targets.shape[1]
        offsets = np.concatenate([[0], np.cumsum(self.counts)])
        flat = self.targets.reshape(-1), self.values.reshape(-1)
        for image in np.flatnonzero(offsets[:-1] != capacity * np.arange(len(self.counts))):
            for array in flat:
                own = array[image * capacity : image * capacity + self.counts[image]]
                array[offsets[image] : offsets[image + 1]] = own
        return {
            "out_degree": self.out_degree[:, :n_measured],
            "degree": self.degree[:, :n_measured],
            "target": Ragged(flat[0][: offsets[-1]], offsets),
            "relevance": Ragged(flat[1][: offsets[-1]], offsets),
        }


class Selector:
    def __init__(self) -> None:
        self._joined: dict[int, tuple[list[Tensor], np.ndarray, np.ndarray]] = {}

    def select(
        self,
        network: Network,
        layers: Iterable[tuple[Layer, Edges]],
        limits: list[int],
        lists: Sequence[np.ndarray],
    ) -> None:
        """Fill `lists`, some rows of an `EdgeLists`."""
        for group, budget in zip(groups_of(network, layers), limits, strict=True):
            if budget:
                self.select_group(group, budget, network.first_node(group[0][0]), lists)

    def select_group(
        self,
        group: list[tuple[Layer, Any]],
        budget: int,
        first: int,
        lists: Sequence[np.ndarray],
        as_columns: bool = False,
    ) -> None:
        """With `as_columns`, the lists get each edge's column in its layer, not its target."""
        layers, edges = zip(*group, strict=True)
        if isinstance(edges[0], Factored):
            inputs = _finite(torch.cat([part.inputs for part in edges], 1))
            scales = _finite(torch.cat([part.scales for part in edges], 1))
            weights, peaks = self._join_weights(first, [part.weight for part in edges])
        else:
            weights = _finite(edges[0].flatten(1))
            n_rows, n_columns = edges[0].shape[1:]
            inputs, scales = np.ones((1, n_columns), np.float32), np.ones((1, n_rows), np.float32)
            peaks = np.full(n_rows, np.inf, np.float32)
        blocks, (targets, starts) = _block_table(layers), joined_targets(layers)
        if as_columns:
            targets, starts = np.arange(blocks[:, N_COLUMNS].max(), dtype=np.int32), 0 * starts
        arguments = blocks, inputs, weights, scales, peaks, targets, starts, budget, first
        n_images = len(lists[0])
        over_images(
            lambda *rows: select_edges(*arguments, *lists, *rows), n_images, n_images * budget
        )

    def _join_weights(self, key: int, weights: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        known = self._joined.get(key)
        if known is None or list(map(id, known[0])) != list(map(id, weights)):
            flat = _finite(torch.cat([weight.flatten() for weight in weights])[None])
            peaks = _finite(torch.cat([weight.abs().amax(1) for weight in weights]))
            known = self._joined[key] = weights, flat, peaks
        return known[1:]


def _block_table(layers: Sequence[Layer]) -> np.ndarray:
    table, offsets = [], np.zeros(3, np.int64)
    for layer in layers:
        n_rows, n_columns = layer.output.shape[1], layer.wiring.targets.shape[1]
        table.append([n_rows, n_columns, *offsets])
        offsets += n_rows, n_columns, n_rows * n_columns
    return np.array(table, np.int64)


def joined_targets(layers: Sequence[Layer]) -> tuple[np.ndarray, np.ndarray]:
    """The layers' tables of targets in a row, and where each source's own starts."""
    starts, offset = [], 0
    for layer in layers:
        table = layer.wiring.targets
        starts.append(offset + np.arange(layer.output.shape[1]) % len(table) * table.shape[1])
        offset += table.size
    tables = [layer.wiring.targets.ravel() for layer in layers]
    return np.concatenate(tables, dtype=np.int32), np.concatenate(starts)


def _finite(values: Tensor) -> np.ndarray:
    values = values.detach().to("cpu", torch.float32).contiguous()
    if not values.sum().isfinite():
        raise InputError("relevance is NaN or infinite: check the model's weights and the inputs")
    return values.numpy()
