"""Measuring, fitting and scoring in batches, with each detector's output checked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.inputs import Examples, Inputs, Measured
from relgraph.errors import InputError
from relgraph.graphs.layout import Layout
from relgraph.storage.tables import Table

FIT_BYTES = 512 << 20
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Prepared:
    """A detector with all that it needs to measure inputs."""

    detector: Detector
    state: State
    layout: Layout
    model: Any = None

    def measure(self, table: Table) -> Measured:
        inputs = Inputs(table, self.detector.needs, self.layout, self.model)
        features = self._as_rows(self.detector.measure(inputs, self.state), len(table))
        return Measured(features, table.read("prediction"))

    def score(self, measured: Measured, fitted: State) -> np.ndarray:
        scores = np.asarray(self.detector.score(measured, fitted), np.float64)
        self._check("scores", scores, measured.predictions.shape)
        return scores

    def batches(self, table: Table) -> Iterator[Table]:
        if len(table):
            columns = ["node_activations", "logits", "outer_relevance", "image"]
            used = columns if "images" in self.detector.needs else columns[:-1]
            row = table.select(0)
            n_bytes = sum(_n_bytes(row.read(name)) for name in used if name in table.columns)
            yield from table.batches(int(np.clip(_BATCH_BYTES // max(n_bytes, 1), 1, 2048)))

    def examples(self, sets: Sequence[Table]) -> Callable[[Sequence[int]], Examples]:
        """Measure the clean set and then each attack's. The result joins any of them for a fit.

        Each set has an equal share of FIT_BYTES. Its rows are in random order, so those that are
        left out are a fair sample.
        """
        parts: list[tuple[int, Table, Measured]] = []
        for number, table in enumerate(sets):
            room = FIT_BYTES // len(sets)
            for batch in self.batches(table):
                parts.append((number, batch, measured := self.measure(batch)))
                if (room := room - _n_bytes(measured.features)) <= 0:
                    break
        n_classes = sets[0].select(0).read("logits").shape[1]
        known = [
            (m.predictions, rows.read("label"), np.full(len(rows), number), rows.read("source_id"))
            for number, rows, m in parts
        ]

        def join(numbers: Sequence[int]) -> Examples:
            chosen = [index for index, part in enumerate(parts) if part[0] in (0, *numbers)]
            predictions, labels, attacks, ids = map(
                np.concatenate, zip(*(known[index] for index in chosen), strict=True)
            )
            features = _stack([parts[index][2].features for index in chosen])
            return Examples(features, predictions, labels, attacks, ids, n_classes)

        return join

    def _as_rows(self, features: Any, count: int) -> Any:
        if isinstance(features, dict):
            return {name: self._as_rows(block, count) for name, block in features.items()}
        features = features.tocsr() if hasattr(features, "tocsr") else np.asarray(features)
        features = features[:, None] if features.ndim == 1 else features
        self._check("features", features, (count, *features.shape[-1:]))
        return features

    def _check(self, what: str, values: Any, shape: tuple[int, ...]) -> None:
        name = type(self.detector).__name__
        if values.shape != shape:
            raise InputError(f"{name} gives {what} of shape {values.shape} for {shape[0]} inputs")
        if not np.isfinite(values if isinstance(values, np.ndarray) else values.data).all():
            raise InputError(f"{name} gives {what} that are NaN or infinite")


def _n_bytes(column: Any) -> int:
    if isinstance(column, dict):
        return sum(map(_n_bytes, column.values()))
    if isinstance(column, np.ndarray):
        return column.nbytes
    return 2 * (column.data if hasattr(column, "data") else column.values).nbytes


def _stack(features: list[Any]) -> Any:
    if isinstance(features[0], dict):
        return {name: _stack([part[name] for part in features]) for name in features[0]}
    if isinstance(features[0], np.ndarray):
        return np.concatenate(features)
    from scipy.sparse import vstack

    return vstack(features, format="csr")
