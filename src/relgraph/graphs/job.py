"""The graph stage: one shard of graphs with their activations, or the reference activations."""

import torch

from relgraph.data.store import Dataset
from relgraph.graphs.activations import per_image_layers, record_activations
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.sets import shard_inputs
from relgraph.graphs.store import ACTIVATIONS, GRAPH_STORE, degree_columns, stored_columns
from relgraph.models.header import with_model_labels
from relgraph.models.store import model_for
from relgraph.runtime import batch_size
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.task import Task
from relgraph.storage.writer import write_shard

MAX_REFERENCE_IMAGES = 5000


def extract_graph_shard(task: Task) -> None:
    model = model_for(task)
    extractor = GraphExtractor(model, **task.parameters["graph"])
    inputs, timed = shard_inputs(task), Stopwatch()
    is_whole = not task.parameters["degrees_only"]
    # The empty batch loads the kernels before any timing, and gives an empty shard its columns.
    nothing = inputs.select(slice(0))
    size = extractor.batch_size(nothing.read("image").shape[1:])
    with (
        write_shard(task.outputs["graphs"], GRAPH_STORE, task.provenance) as graph_shard,
        write_shard(task.outputs["activations"], ACTIVATIONS, task.provenance) as activation_shard,
    ):
        for index, batch in enumerate([nothing, *inputs.batches(size)]):
            images = batch.read("image")
            with timed("graphs" if index else "start", len(batch)):
                graphs = extractor.extract(images, layers=is_whole, nodes=is_whole)
            with timed("importance" if index else "start", len(batch)):
                columns = stored_columns(graphs) if is_whole else degree_columns(graphs)
            if index == 1:
                positions = extractor.per_image_layers(images.shape[1:])
                with timed("forward", len(batch)):
                    record_activations(model, torch.from_numpy(images), positions)
            graph_shard.append(columns | {n: batch.read(n) for n in ("source_id", "label", "part")})
            names = [n for n in graphs.table.columns if n.startswith(("layer_", "node_", "logits"))]
            activation_shard.append({name: graphs.table.read(name) for name in names})
        graph_shard.fields |= {"layout": graphs.layout.to_dict(), "time": timed.totals}


def record_reference(task: Task) -> None:
    model = model_for(task)
    dataset = Dataset(task.input("dataset"))
    images = with_model_labels(dataset.reference, task.input("model"))
    images = images.select(slice(MAX_REFERENCE_IMAGES))
    positions = per_image_layers(model, dataset.shape)
    with write_shard(task.outputs["activations"], ACTIVATIONS, task.provenance) as shard:
        for batch in images.batches(batch_size(model, dataset.shape)):
            layers = record_activations(model, torch.from_numpy(batch.read("image")), positions)
            shard.append(layers | {"label": batch.read("label")})
