"""The stage that runs the witness on one shard of inputs."""

import torch

from relgraph.detectors.witness.store import read_witness
from relgraph.pipeline.stages.images import shard_images
from relgraph.pipeline.stages.parameters import ConsultWitness
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import select_device, undisturbed
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tables import image_shape
from relgraph.storage.writer import write_shard
from relgraph.views.store import VIEWS


def consult_witness(task: Task[ConsultWitness]) -> None:
    witness = read_witness(task.input("witness"), select_device(task.device))
    inputs, timed = shard_images(task, task.parameters.images), Stopwatch()
    fields, shape = task.provenance | {"time": timed.totals}, image_shape(inputs)
    with undisturbed(), write_shard(task.outputs["views"], VIEWS, fields) as shard:
        shard.append({"opinion": witness(torch.zeros(1, *shape))[:0].numpy()})
        for batch in inputs.batches(witness.batch_size(shape)):
            with timed("opinion", len(batch)):
                opinions = witness(torch.from_numpy(batch.read("image")))
            shard.append({"opinion": opinions.numpy()})
