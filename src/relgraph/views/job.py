"""The view stage: one shard of statistics on how graphs hold up across views."""

import torch

from relgraph.graphs.collection import Graphs
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.sets import shard_inputs
from relgraph.graphs.store import ACTIVATIONS, open_graphs
from relgraph.models.store import model_for
from relgraph.storage.reader import Shard
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import Beside
from relgraph.storage.task import Task
from relgraph.storage.writer import write_shard
from relgraph.views.measuring import compare_views
from relgraph.views.settings import View
from relgraph.views.store import VIEWS, read_key


def compare_view_shard(task: Task) -> None:
    extractor = GraphExtractor(model_for(task), **task.parameters["graph"])
    views, key = [View(**view) for view in task.parameters["views"]], read_key(task.input("key"))
    graphs, timed = open_graphs(task.input("graphs")), Stopwatch()
    inputs = Beside(graphs.table, Shard(task.input("activations"), ACTIVATIONS), shard_inputs(task))
    nothing = inputs.select(slice(0))
    size = extractor.batch_size(nothing.read("image").shape[1:])
    with write_shard(task.outputs["views"], VIEWS, task.provenance) as shard:
        for batch in [nothing, *inputs.batches(size)]:
            images, originals = torch.from_numpy(batch.read("image")), Graphs(batch, graphs.layout)
            with timed("views" if len(batch) else "start", len(batch)):
                columns = compare_views(extractor, images, originals, views, key)
            shard.append(columns)
        shard.fields["time"] = timed.totals
