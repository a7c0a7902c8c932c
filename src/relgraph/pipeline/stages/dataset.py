"""The dataset stage."""

from pathlib import Path

from relgraph.data.preparing import write_dataset
from relgraph.data.settings import DatasetSettings
from relgraph.data.sources.choice import find_source
from relgraph.data.sources.folder_recipe import TimmModel
from relgraph.pipeline.stages.parameters import PrepareDataset
from relgraph.pipeline.stages.task import Task


def prepare_dataset(task: Task[PrepareDataset]) -> None:
    given, output = task.parameters, task.outputs["dataset"]
    settings = DatasetSettings(**given.dataset, path=task.locations.get("path"))
    timm = TimmModel(**given.timm) if given.timm else None
    source = find_source(settings, Path(task.locations["downloads"]), output, timm)
    write_dataset(source, settings, given.trains, task.seed, output, task.provenance)
