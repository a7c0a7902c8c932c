"""The paper's reading of attack strength: how far an attack moves each layer's degrees."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from relgraph.detectors.evidence.sets import CLEAN
from relgraph.evaluation.runs import Run

_MAX_VALUES = 20_000_000


def degree_shifts(runs: Sequence[Run]) -> pd.DataFrame:
    """W1 between a node's degrees on attacked copies and on their sources, averaged by layer."""
    rows = []
    for run in runs:
        if (layout := run.layout) is None:
            continue
        clean = run.graphs[CLEAN]
        row_of = pd.Index(clean.read("source_id"))
        for attack in run.attacks:
            copies = run.graphs[attack].select(slice(_MAX_VALUES // layout.n_measured))
            if not len(copies):
                continue
            sources = clean.read("degree", row_of.get_indexer(copies.read("source_id")))
            distances = wasserstein(sources, copies.read("degree"))
            for layer, nodes in enumerate(layout.by_layer(distances)):
                rows.append(
                    (run.experiment, run.seed, attack, layer, layout.names[layer], nodes.mean())
                )
    return pd.DataFrame(
        rows, columns=["experiment", "seed", "attack", "layer", "module", "wasserstein"]
    )


def wasserstein(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each column of two samples of equal size."""
    ordered = [np.sort(sample.T.astype(np.int32, order="C")) for sample in (first, second)]
    return np.abs(ordered[0] - ordered[1]).mean(1)
