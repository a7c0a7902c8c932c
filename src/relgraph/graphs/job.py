"""The graph stage: one shard of graphs with their activations, or the reference activations."""

import torch

from relgraph.attacks.store import ADVERSARIAL_SET, clean_images
from relgraph.data.store import Dataset
from relgraph.graphs.activations import layer_activations, pool
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.store import ACTIVATIONS, GRAPH_STORE, stored_columns
from relgraph.graphs.tape import record
from relgraph.models.header import with_model_labels
from relgraph.models.store import load_model
from relgraph.runtime import batch_size, exact_float32, select_device
from relgraph.storage.reader import Shard
from relgraph.storage.tables import Table
from relgraph.storage.task import Task
from relgraph.storage.writer import write_shard

MAX_REFERENCE_IMAGES = 5000


def shard_inputs(task: Task) -> Table:
    """A shard of an adversarial set, or this shard's share of the clean images."""
    if "images" in task.inputs:
        return Shard(task.input("images"), ADVERSARIAL_SET)
    clean = clean_images(task.input("dataset"), task.input("model"))
    return clean.select(task.rows(len(clean)))


def extract_graph_shard(task: Task) -> None:
    model = load_model(task.input("model"), select_device(task.device))
    extractor = GraphExtractor(model, **task.parameters["graph"])
    inputs = shard_inputs(task)
    size = extractor.batch_size(inputs.select(slice(0)).read("image").shape[1:])
    with (
        write_shard(task.outputs["graphs"], GRAPH_STORE, task.provenance) as graph_shard,
        write_shard(task.outputs["activations"], ACTIVATIONS, task.provenance) as activation_shard,
    ):
        # A shard without rows still records its columns and layout.
        for batch in inputs.batches(size) if len(inputs) else [inputs]:
            graphs = extractor(batch.read("image"), activations=True)
            known = {name: batch.read(name) for name in ("source_id", "label", "part")}
            graph_shard.append(stored_columns(graphs) | known)
            names = [n for n in graphs.table.columns if n.startswith(("layer_", "node_", "logits"))]
            activation_shard.append({name: graphs.table.read(name) for name in names})
        graph_shard.fields["layout"] = graphs.layout.to_dict()


def record_reference(task: Task) -> None:
    model = load_model(task.input("model"), device := select_device(task.device))
    dataset = Dataset(task.input("dataset"))
    images = with_model_labels(dataset.reference, task.input("model"))
    with write_shard(task.outputs["activations"], ACTIVATIONS, task.provenance) as shard:
        for batch in images.select(slice(MAX_REFERENCE_IMAGES)).batches(
            batch_size(model, dataset.shape)
        ):
            with torch.no_grad(), exact_float32():
                tape = record(model, torch.from_numpy(batch.read("image")).to(device), (), pool)
            layers = {f"layer_{i}": a.cpu().numpy() for i, a in enumerate(layer_activations(tape))}
            shard.append(layers | {"label": batch.read("label")})
