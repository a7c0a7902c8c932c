"""The attack stage: one shard of one adversarial set."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from relgraph import plugins
from relgraph.attacks.built_in import ExternalSettings, threat_of
from relgraph.attacks.checked import (
    Outcome,
    batch_seed,
    images_and_labels,
    judge,
    prepare_attack,
    run_attack,
)
from relgraph.attacks.grid import grid_of
from relgraph.attacks.methods.base import Means
from relgraph.attacks.store import ADVERSARIAL_SET, STORED_NORMS
from relgraph.data.sources.npz import NpzFile
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.pipeline.stages import external
from relgraph.pipeline.stages.labels import clean_images, with_model_labels
from relgraph.pipeline.stages.model import model_for, second_model_for
from relgraph.pipeline.stages.parameters import AttackImages
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import batch_size
from relgraph.storage.tables import Table, image_shape
from relgraph.storage.writer import write_shard

Judged = tuple[Table, Outcome]


def attack_shard(task: Task[AttackImages]) -> None:
    model, sources = model_for(task), clean_images(task)
    make = _import if task.parameters.method is None else _attack
    fields = {**task.provenance, "n_attacked": 0, "n_correct": 0, "tested": []}
    with write_shard(task.outputs["images"], ADVERSARIAL_SET, fields) as shard:
        # The columns' types, in case no image is fooled.
        none, blank = torch.empty(0), torch.empty(0, *image_shape(sources))
        nothing = Outcome(
            blank, none.long(), none.bool(), none.bool(), dict.fromkeys(STORED_NORMS, none)
        )
        shard.append(_columns(sources.select(slice(0)), nothing))
        for batch, outcome in make(task, model, sources):
            shard.append(_columns(batch, outcome))
            shard.fields["n_attacked"] += len(batch)
            shard.fields["n_correct"] += int(outcome.source_correct.sum())
            shard.fields["tested"] += batch.where("part", Part.TEST).read("source_id").tolist()
            print(f"{int(outcome.success.sum())} of {len(batch)} fooled", flush=True)


def _attack(task: Task[AttackImages], model: nn.Module, sources: Table) -> Iterator[Judged]:
    attack = plugins.create(str(task.parameters.method), task.parameters.options)
    dataset = Dataset(task.input("dataset"))
    second = second_model_for(task) if "second-model" in task.inputs else ()
    means = Means(with_model_labels(dataset.reference, task.input("model")), *second)
    attack = prepare_attack(attack, model, means, task.seed)
    levels = grid_of(sources, dataset.header["white"]) if task.parameters.quantize else None
    sources = sources.select(slice(task.parameters.max_images))
    size = batch_size(model, image_shape(sources))
    for index, batch in enumerate(sources.select(task.rows(len(sources))).batches(size)):
        seed = batch_seed(task.seed, index, task.shard[0])
        yield batch, run_attack(attack, model, *images_and_labels(batch), seed, levels)


def _import(task: Task[AttackImages], model: nn.Module, sources: Table) -> Iterator[Judged]:
    """Always one shard, since each shard would unpack the whole file."""
    dataset = Dataset(task.input("dataset"))
    file = NpzFile(Path(task.locations["path"]))
    threat = threat_of(ExternalSettings(**task.parameters.options))
    source_rows = external.find_sources(file, dataset)
    usable = np.flatnonzero(source_rows >= 0)[: task.parameters.max_images]
    print(f"{np.sum(source_rows < 0)} copies are left out: their sources are not held out")
    # In the dataset's order, so that sources are read chunk by chunk.
    rows = usable[np.argsort(source_rows[usable], kind="stable")]
    size, where = batch_size(model, dataset.shape), str(file.path)
    with file.on_disk("x", task.outputs["images"]) as stored:
        batches = sources.select(source_rows[rows]).batches(size)
        copies = external.read_copies(stored, rows, dataset, size, where)
        for batch, copy in zip(batches, copies, strict=True):
            images, labels = images_and_labels(batch)
            yield batch, judge(threat, model, images, torch.from_numpy(copy), labels, where)


def _columns(sources: Table, outcome: Outcome) -> dict[str, np.ndarray]:
    columns = {name: sources.read(name) for name in ("source_id", "label", "part")}
    columns |= {"image": outcome.images.numpy(), "prediction": outcome.predictions.numpy()}
    columns |= {str(norm): sizes.numpy() for norm, sizes in outcome.sizes.items()}
    return {name: column[outcome.success.numpy()] for name, column in columns.items()}
