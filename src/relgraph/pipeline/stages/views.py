"""The view stage: one shard of statistics that compare inputs with their views."""

import torch

from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.graphs.settings import GraphSettings
from relgraph.graphs.store import ACTIVATIONS, open_graphs
from relgraph.pipeline.stages.images import shard_images
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import CompareViews
from relgraph.pipeline.stages.task import Task
from relgraph.storage.reader import Shard
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import SideBySide, image_shape
from relgraph.storage.writer import write_shard
from relgraph.views.store import VIEWS, read_key


def compare_view_shard(task: Task[CompareViews]) -> None:
    given, timed, key = task.parameters, Stopwatch(), read_key(task.input("key"))
    needs = {"views", "graphs"} if given.graph else {"views"}
    graph = given.graph or GraphSettings()
    extractor = EvidenceExtractor(model_for(task), needs, graph, given.views, key)
    graphs = [open_graphs(task.input("graphs")).table] if given.graph else []
    activations = Shard(task.input("activations"), ACTIVATIONS)
    inputs = SideBySide(*graphs, activations, shard_images(task, given.images))
    with write_shard(task.outputs["views"], VIEWS, task.provenance) as shard:
        for batch in inputs.batches(extractor.batch_size(image_shape(inputs)), empty_first=True):
            images = torch.from_numpy(batch.read("image"))
            with timed("views", len(batch)):
                columns = extractor.compare_views(images, batch)
            shard.append(columns)
        shard.fields["time"] = timed.totals
