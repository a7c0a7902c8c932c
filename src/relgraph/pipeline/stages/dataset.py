"""The dataset stage."""

from pathlib import Path

from relgraph.data.preparing import write_dataset
from relgraph.data.settings import DatasetSettings
from relgraph.data.sources.choice import find_source
from relgraph.data.sources.folder_recipe import TimmModel
from relgraph.models.settings import PUBLISHED
from relgraph.pipeline.stages.parameters import PrepareDataset
from relgraph.pipeline.stages.task import Task
from relgraph.storage.tensors import read_header


def prepare_dataset(task: Task[PrepareDataset]) -> None:
    given, output = task.parameters, task.outputs["dataset"]
    described = given.dataset
    if "published" in task.inputs:
        steps = read_header(task.input("published"), PUBLISHED)["huggingface"]["transform"]
        described = described | {"transform": steps, "channels": described["channels"] or 3}
    settings = DatasetSettings(**described, path=task.locations.get("path"))
    timm = TimmModel(**given.timm) if given.timm else None
    source = find_source(settings, Path(task.locations["downloads"]), output, timm)
    write_dataset(source, settings, given.trains, task.seed, output, task.provenance)
