"""The attack stage: one shard of one adversarial set."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from relgraph import plugins
from relgraph.attacks import external
from relgraph.attacks.checked import Outcome, check_bound, judge, run_attack
from relgraph.attacks.external_settings import ExternalSettings
from relgraph.attacks.store import ADVERSARIAL_SET, clean_images
from relgraph.data.npz import NpzFile
from relgraph.data.store import Dataset
from relgraph.models.store import model_for
from relgraph.runtime import batch_size
from relgraph.storage.tables import Table
from relgraph.storage.task import Task
from relgraph.storage.writer import write_shard

Judged = tuple[Table, Outcome]


def attack_shard(task: Task) -> None:
    dataset = Dataset(task.input("dataset"))
    model = model_for(task)
    sources = clean_images(task.input("dataset"), task.input("model"))
    make = _import if "path" in task.locations else _attack
    _write(task, make(task, model, sources, dataset), sources, dataset.shape)


def _attack(task: Task, model: nn.Module, sources: Table, dataset: Dataset) -> Iterator[Judged]:
    attack = plugins.load(task.parameters["method"])(**task.parameters["options"])
    sources = sources.select(slice(task.parameters["max_images"]))
    size = batch_size(model, dataset.shape)
    for index, batch in enumerate(sources.select(task.rows(len(sources))).batches(size)):
        images, labels = (torch.from_numpy(batch.read(column)) for column in ("image", "label"))
        yield batch, run_attack(attack, model, images, labels, (task.seed, task.shard[0], index))


def _import(task: Task, model: nn.Module, sources: Table, dataset: Dataset) -> Iterator[Judged]:
    """Always one shard, since each shard would unpack the whole file."""
    file = NpzFile(Path(task.locations["path"]))
    settings = ExternalSettings(**task.parameters["options"])
    source_rows = external.find_sources(file, dataset)
    usable = np.flatnonzero(source_rows >= 0)[: task.parameters["max_images"]]
    print(f"{np.sum(source_rows < 0)} copies are left out: their sources are not held out")
    # In the dataset's order, so that sources are read chunk by chunk.
    rows = usable[np.argsort(source_rows[usable], kind="stable")]
    size, where = batch_size(model, dataset.shape), str(file.path)
    with file.on_disk("x", task.outputs["images"]) as stored:
        batches = sources.select(source_rows[rows]).batches(size)
        copies = external.read_copies(stored, rows, dataset, size, where)
        for batch, copy in zip(batches, copies, strict=True):
            images, labels = (torch.from_numpy(batch.read(column)) for column in ("image", "label"))
            outcome = judge(model, images, torch.from_numpy(copy), labels, f"the images in {where}")
            check_bound(outcome, settings.eps, settings.norm, where)
            yield batch, outcome


def _write(task: Task, judged: Iterable[Judged], sources: Table, shape: tuple[int, ...]) -> None:
    fields = {**task.provenance, "n_attacked": 0, "n_correct": 0}
    with write_shard(task.outputs["images"], ADVERSARIAL_SET, fields) as shard:
        shard.append(_columns(sources.select(slice(0)), _no_outcome(shape)))  # types, if none fools
        for batch, outcome in judged:
            shard.append(_columns(batch, outcome))
            shard.fields["n_attacked"] += len(batch)
            shard.fields["n_correct"] += int(outcome.source_correct.sum())
            print(f"{int(outcome.success.sum())} of {len(batch)} fooled", flush=True)


def _columns(sources: Table, outcome: Outcome) -> dict[str, np.ndarray]:
    columns = {name: sources.read(name) for name in ("source_id", "label", "part")} | {
        "image": outcome.images.numpy(),
        "prediction": outcome.predictions.numpy(),
        "l2": outcome.l2.numpy(),
        "linf": outcome.linf.numpy(),
    }
    return {name: column[outcome.success.numpy()] for name, column in columns.items()}


def _no_outcome(shape: tuple[int, ...]) -> Outcome:
    none = torch.empty(0)
    return Outcome(torch.empty(0, *shape), none.long(), none.bool(), none.bool(), none, none)
