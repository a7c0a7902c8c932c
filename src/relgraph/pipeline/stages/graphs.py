"""The graph stage: one shard of graphs, with the activations of the same forward pass."""

from dataclasses import asdict

from relgraph.graphs.extractor import GraphExtractor, why_no_graphs
from relgraph.graphs.store import ACTIVATIONS, GRAPH_STORE, degree_columns, stored_columns
from relgraph.graphs.tracing.activations import ActivationRecorder
from relgraph.pipeline.stages.images import shard_images
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import ExtractGraphs
from relgraph.pipeline.stages.task import Task
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import Column, MemoryTable, SideBySide, Table, image_shape
from relgraph.storage.writer import write_shard

_KNOWN = "prediction", "source_id", "label", "part"


def extract_graph_shard(task: Task[ExtractGraphs]) -> None:
    """For a model without graphs, the store has only the predictions, and says why."""
    given, model, timed = task.parameters, model_for(task), Stopwatch()
    inputs, recorder = shard_images(task, given.images), ActivationRecorder(model)
    unsupported = why_no_graphs(model, given.graph, shape := image_shape(inputs))
    extractor = None if unsupported else GraphExtractor(model, **given.graph.model_dump())
    fields = task.provenance | {"layout": None, "time": timed.totals, "unsupported": unsupported}
    fields["coverage"] = extractor.coverage(shape) if extractor else ""
    with (
        write_shard(task.outputs["graphs"], GRAPH_STORE, fields) as graph_shard,
        write_shard(task.outputs["activations"], ACTIVATIONS, task.provenance) as activation_shard,
    ):
        # The empty batch also loads the kernels before any timing.
        for index, batch in enumerate(
            inputs.batches((extractor or recorder).batch_size(shape), empty_first=True)
        ):
            images, columns = batch.read("image"), dict[str, Column]()
            if extractor is None or index == 1:  # for the cost of a detector without graphs
                with timed("forward", len(batch)):
                    made: Table = MemoryTable(recorder(images))
            if extractor is not None:
                is_whole = not given.degrees_only
                with timed("graphs", len(batch)):
                    graphs = extractor.extract(
                        images, recorder if is_whole else None, is_whole, stays=True
                    )
                with timed("importance", len(batch)):
                    columns = stored_columns(graphs) if is_whole else degree_columns(graphs)
                made, graph_shard.fields["layout"] = graphs.table, asdict(graphs.layout)
            known = SideBySide(made, batch)
            graph_shard.append(columns | {name: known.read(name) for name in _KNOWN})
            names = [n for n in made.columns if n.startswith(("layer_", "node_", "logits"))]
            activation_shard.append({name: made.read(name) for name in names})
