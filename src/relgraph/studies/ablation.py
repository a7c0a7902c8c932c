"""Silencing the nodes of WSR's set S, beside as many random ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from relgraph.data.split import Part
from relgraph.detectors.graph_statistics import DegreeRegression
from relgraph.detectors.ranking import auroc
from relgraph.detectors.running import Prepared
from relgraph.detectors.store import CLEAN, DETECTOR, StoredSets
from relgraph.errors import InputError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.layout import Layout
from relgraph.graphs.weighted import Weighted
from relgraph.models.store import model_for
from relgraph.storage.atomic import write_json
from relgraph.storage.header import Format
from relgraph.storage.tables import Beside, Chain, MemoryTable, Table
from relgraph.storage.task import Task
from relgraph.storage.tensors import read_tensors

ABLATION = Format("ablation", 1)


def silence_nodes(task: Task) -> None:
    sets, arrays = StoredSets(task), read_tensors(task.input("detector"), DETECTOR)[1]
    if "fit-0/nodes" not in arrays:
        raise InputError("the ablation needs WSR's set S, and no attack fooled the model")
    chosen, note = _set_s(arrays["fit-0/nodes"], sets.layout)
    conditions = {
        "none": np.zeros_like(chosen),
        "S": chosen,
        "random": _as_many_in_each_layer(chosen, sets.layout, np.random.default_rng(task.seed)),
    }
    rows = []
    for variant, nodes in conditions.items():
        extractor = GraphExtractor(model_for(task), **task.parameters["graph"])
        silence(
            extractor, torch.from_numpy(sets.tables[CLEAN].select(slice(2)).read("image")), nodes
        )
        known = {"variant": variant, "n_silenced": int(nodes.sum()), "note": note}
        rows += [known | row for row in _measure(extractor, sets, task.seed)]
    write_json(task.outputs["rows"], ABLATION.header(task.provenance | {"rows": rows}))


def silence(extractor: GraphExtractor, sample: Tensor, nodes: np.ndarray) -> None:
    """Zero, in the extractor's own model, every weight that reads one of the masked nodes."""
    with torch.no_grad():
        network = extractor.trace(sample)[1]
        for layer in (layer for layer in network.layers if isinstance(layer, Weighted)):
            weight = layer.operation.argument(1, "weight")
            reads = np.isin(network.nodes[layer.inputs[0]], np.flatnonzero(nodes))
            by_group = reads.reshape(-1, weight.shape[1])
            weight[torch.from_numpy(by_group.repeat(len(weight) // len(by_group), axis=0))] = 0


def _set_s(by_class: np.ndarray, layout: Layout) -> tuple[np.ndarray, str]:
    """The hidden nodes whose degree attacks lower in every class, or else in the most."""
    counts = by_class.sum(0) * (np.arange(by_class.shape[1]) >= layout.sizes[0])
    most = max(1, counts.max())
    return counts == most, f"S is lowered in {most} of {len(by_class)} classes"


def _as_many_in_each_layer(
    nodes: np.ndarray, layout: Layout, rng: np.random.Generator
) -> np.ndarray:
    layers = np.split(nodes, layout.starts[1 : layout.n_measured_layers])
    return np.concatenate([rng.permutation(layer) for layer in layers])


def _measure(extractor: GraphExtractor, sets: StoredSets, seed: int) -> list[dict[str, Any]]:
    """The silenced model on the stored images, and `lr-degree` fitted anew on all its attacks."""
    prepared = Prepared(DegreeRegression(), {}, sets.layout)
    tables = [sets.tables[name] for name in (CLEAN, *sets.attacks)]
    fit, test = ([_regraphed(extractor, t, part) for t in tables] for part in (Part.FIT, Part.TEST))
    fitted = prepared.detector.fit(prepared.examples(fit)(range(1, len(fit))), seed)
    scores = [prepared.score(prepared.measure(table), fitted) for table in test]
    correct = [table.read("prediction") == table.read("label") for table in test]
    return [
        {"detector": "lr-degree", "attack": name, "model_accuracy": float(correct[0].mean())}
        | {"auroc": auroc(scores[0][correct[0]], own[~right])}
        | {"still_fooled": float((~right).sum() / max(len(right), 1))}
        for name, own, right in zip(sets.attacks, scores[1:], correct[1:], strict=True)
    ]


def _regraphed(extractor: GraphExtractor, table: Table, part: Part) -> Table:
    rows = table.select(table.read("part") == part)
    nothing, parts = rows.select(slice(0)), []
    for batch in [nothing, *rows.batches(extractor.batch_size(nothing.read("image").shape[1:]))]:
        graphs = extractor(batch.read("image"))
        parts.append(MemoryTable({"degree": graphs.degree, "prediction": graphs.prediction}))
    return Beside(Chain(parts), rows)
