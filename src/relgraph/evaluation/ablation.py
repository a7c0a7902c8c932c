"""Silencing the nodes of WSR's set S, beside as many random ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from relgraph.data.split import Part
from relgraph.detectors.evidence.sets import Evidence, InputSet
from relgraph.detectors.fitting import fit_detector
from relgraph.detectors.paper.regressions import DegreeRegression
from relgraph.detectors.statistics.ranking import auroc
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.relevance.weighted import Weighted
from relgraph.graphs.store import degree_columns
from relgraph.settings import Json
from relgraph.storage.tables import Chain, MemoryTable, SideBySide, image_shape


def ablate(
    new_extractor: Callable[[], GraphExtractor],
    sets: Sequence[InputSet],
    by_class: np.ndarray,
    seed: int,
) -> Iterator[Json]:
    """The clean set comes first. `by_class` is WSR's S, and each extractor gets a new model."""
    clean = sets[0].evidence
    assert clean.layout is not None
    # The hidden nodes whose degree attacks lower in every class, or else in the most.
    counts = by_class.sum(0) * (np.arange(by_class.shape[1]) >= clean.layout.sizes[0])
    chosen, rng = counts == (most := max(1, counts.max())), np.random.default_rng(seed)
    as_many = np.concatenate([rng.permutation(layer) for layer in clean.layout.by_layer(chosen)])
    note = f"S is lowered in {most} of {len(by_class)} classes"
    sample = torch.from_numpy(clean.table.read("image", np.arange(2)))
    for variant, nodes in {"none": np.zeros_like(chosen), "S": chosen, "random": as_many}.items():
        silence(extractor := new_extractor(), sample, nodes)
        known = {"variant": variant, "n_silenced": int(nodes.sum()), "note": note}
        yield from (known | row for row in _measure(extractor, sets, seed))


def silence(extractor: GraphExtractor, sample: Tensor, nodes: np.ndarray) -> None:
    """Zero, in the extractor's own model, every weight that reads one of the masked nodes."""
    with torch.no_grad():
        network = extractor.trace(sample).network
        for layer in (layer for layer in network.layers if isinstance(layer, Weighted)):
            kinds, _ = layer.kinds(network.placement(layer.inputs[0]).nodes)
            reads = np.isin([layer.targets(kind) for kind in kinds], np.flatnonzero(nodes)).any(0)
            layer.weight[torch.from_numpy(reads).expand(len(layer.weight), -1)] = 0


def _measure(extractor: GraphExtractor, sets: Sequence[InputSet], seed: int) -> Iterator[Json]:
    """The silenced model on the stored images, and `lr-degree` fitted anew on all its attacks."""
    sets = [replace(inputs, evidence=_regraphed(extractor, inputs.evidence)) for inputs in sets]
    fitted = fit_detector(DegreeRegression(), sets, None, seed)
    tests = [inputs.evidence.part(Part.TEST) for inputs in sets]
    scores = list(map(fitted.score, tests))
    correct = [test.table.read("prediction") == test.table.read("label") for test in tests]
    for inputs, attacked, right in zip(sets[1:], scores[1:], correct[1:], strict=True):
        yield {
            "detector": "lr-degree",
            "attack": inputs.name,
            "model_accuracy": float(correct[0].mean()),
            "auroc": auroc(scores[0][correct[0]], attacked[~right]),
            "still_fooled": float((~right).sum() / max(len(right), 1)),
        }


def _regraphed(extractor: GraphExtractor, evidence: Evidence) -> Evidence:
    batches = evidence.table.batches(
        extractor.batch_size(image_shape(evidence.table)), empty_first=True
    )
    parts = [
        MemoryTable(degree_columns(extractor.extract(batch.read("image")))) for batch in batches
    ]
    return replace(evidence, table=SideBySide(Chain(parts), evidence.table))
