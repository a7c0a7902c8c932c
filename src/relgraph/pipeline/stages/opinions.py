"""The stage that runs the witnesses on one shard of inputs."""

import torch

from relgraph.detectors.robust.witness import RobustWitness
from relgraph.detectors.settings import ROBUST_OPINION
from relgraph.detectors.witness.networks import Witness
from relgraph.detectors.witness.store import read_witness
from relgraph.pipeline.stages.extractor import robust_witness_for
from relgraph.pipeline.stages.images import shard_images
from relgraph.pipeline.stages.parameters import ConsultWitness
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import select_device, undisturbed
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import image_shape
from relgraph.storage.writer import write_shard
from relgraph.views.store import VIEWS

_ROWS_OF_LABELS = 64


def consult_witness(task: Task[ConsultWitness]) -> None:
    device, witnesses = select_device(task.device), dict[str, Witness | RobustWitness]()
    if "witness" in task.inputs:
        witnesses["opinion"] = read_witness(task.input("witness"), device)
    if robust := robust_witness_for(task, device):
        witnesses[ROBUST_OPINION] = robust
    inputs, timed = shard_images(task, task.parameters.images), Stopwatch()
    fields = task.provenance | {"time": timed.totals, "granted": sorted(witnesses)}
    shape = image_shape(inputs)
    size = min((each.batch_size(shape) for each in witnesses.values()), default=_ROWS_OF_LABELS)
    with undisturbed(), write_shard(task.outputs["views"], VIEWS, fields) as shard:
        # Under `auto`, photos have no robust witness, and it may be the only one that is read.
        blank = {name: each(torch.zeros(1, *shape))[:0].numpy() for name, each in witnesses.items()}
        shard.append(blank or {"label": inputs.select(slice(0)).read("label")})
        for batch in inputs.batches(size):
            images, columns = torch.from_numpy(batch.read("image")), {}
            for name, witness in witnesses.items():
                with timed(name, len(batch)):
                    columns[name] = witness(images).numpy()
            shard.append(columns or {"label": batch.read("label")})
