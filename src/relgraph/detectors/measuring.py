"""Calling a detector on evidence, in batches, with its output checked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from relgraph.detectors.base import Detector, State
from relgraph.detectors.evidence.inputs import Inputs, Measured
from relgraph.detectors.evidence.sets import Evidence
from relgraph.errors import InputError

_BATCH_BYTES = 16 << 20


def batches(detector: Detector, evidence: Evidence) -> Iterator[Evidence]:
    table, layout, first = evidence.table, evidence.layout, np.arange(1)
    if len(table) > 1:
        n_bytes = table.read("logits", first).nbytes + 4 * (layout.n_measured if layout else 0)
        if "outer_relevance" in table.columns:
            n_bytes += 2 * table.lists("outer_relevance", first).values.nbytes
        n_bytes += table.read("image", first).nbytes if "images" in detector.needs else 0
        size = min(max(1, _BATCH_BYTES // n_bytes), 2048)
        yield from (replace(evidence, table=batch) for batch in table.batches(size))
    elif len(table):
        yield evidence


def measure(detector: Detector, prepared: State, batch: Evidence) -> Measured:
    def as_rows(features: Any) -> object:
        if isinstance(features, dict):
            return {name: as_rows(block) for name, block in features.items()}
        features = features.tocsr() if hasattr(features, "tocsr") else np.asarray(features)
        features = features[:, None] if features.ndim == 1 else features
        check_output(detector, "features", features, (len(batch.table), *features.shape[-1:]))
        return features

    features = detector.measure(Inputs(batch, detector.needs), prepared)
    return Measured(as_rows(features), batch.table.read("prediction"))


def score(detector: Detector, fitted: State, measured: Measured) -> np.ndarray:
    scores = np.asarray(detector.score(measured, fitted), np.float64)
    check_output(detector, "scores", scores, measured.predictions.shape)
    return scores


def check_output(detector: Detector, what: str, values: Any, shape: tuple[int, ...]) -> None:
    name = type(detector).__name__
    if values.shape != shape:
        raise InputError(f"{name} gives {what} of shape {values.shape} for {shape[0]} inputs")
    if not np.isfinite(values if isinstance(values, np.ndarray) else values.data).all():
        raise InputError(f"{name} gives {what} that are NaN or infinite")
