"""The view stage: one shard of the evidence that takes a further look at each input."""

import numpy as np
import torch

from relgraph.detectors.evidence.worthwhile import worthwhile
from relgraph.detectors.settings import IF_POSSIBLE, LOOKS
from relgraph.graphs.settings import GraphSettings
from relgraph.graphs.store import ACTIVATIONS, open_graphs
from relgraph.pipeline.stages.extractor import extractor_for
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
    given, model, timed = task.parameters, model_for(task), Stopwatch()
    inputs = shard_images(task, given.images)
    granted = worthwhile(model, image_shape(inputs), set(given.wishes))
    needs = {*given.needs, *(wish.removesuffix(IF_POSSIBLE) for wish in granted)}
    graph = given.graph or GraphSettings()
    key = read_key(task.input("key")) if "views" in needs else b""
    extractor = extractor_for(task, model, needs, graph, given.views, key)
    if "activations" in task.inputs:
        graphs = [open_graphs(task.input("graphs")).table] if "graphs" in needs else []
        inputs = SideBySide(*graphs, Shard(task.input("activations"), ACTIVATIONS), inputs)
    fields = task.provenance | {"granted": sorted(granted), "time": timed.totals}
    with write_shard(task.outputs["views"], VIEWS, fields) as shard:
        for batch in inputs.batches(extractor.batch_size(image_shape(inputs)), empty_first=True):
            images = torch.from_numpy(batch.read("image"))
            if given.images and len(images):
                columns = dict[str, np.ndarray]()
                for need, work in extractor.further(images, batch).items():
                    with timed(need, len(images)):
                        columns |= {name: values.cpu().numpy() for name, values in work().items()}
            else:
                found = extractor(images).statistics()
                further = [name for name in found if name in LOOKS or name.startswith("view_")]
                columns = {name: found[name] for name in (further if given.images else found)}
            shard.append(columns or {"label": batch.read("label")})
