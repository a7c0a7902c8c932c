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


def consult_witness(task: Task[ConsultWitness]) -> None:
    device, witnesses = select_device(task.device), dict[str, Witness | RobustWitness]()
    if "witness" in task.inputs:
        witnesses["opinion"] = read_witness(task.input("witness"), device)
    if robust := robust_witness_for(task, device):
        witnesses[ROBUST_OPINION] = robust
    inputs, timed = shard_images(task, task.parameters.images), Stopwatch()
    fields = task.provenance | {"time": timed.totals, "granted": sorted(witnesses)}
    shape = image_shape(inputs)
    with undisturbed(), write_shard(task.outputs["views"], VIEWS, fields) as shard:
        shard.append({n: w(torch.zeros(1, *shape))[:0].numpy() for n, w in witnesses.items()})
        for batch in inputs.batches(min(each.batch_size(shape) for each in witnesses.values())):
            images, columns = torch.from_numpy(batch.read("image")), {}
            for name, witness in witnesses.items():
                with timed(name, len(batch)):
                    columns[name] = witness(images).numpy()
            shard.append(columns)
