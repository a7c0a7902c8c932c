"""The table stage. Its output comes last, after the tables beside it."""

from relgraph.evaluation.runs import Run
from relgraph.evaluation.tables import write_tables
from relgraph.pipeline.stages.parameters import Evaluate
from relgraph.pipeline.stages.task import Task
from relgraph.storage.atomic import write_json
from relgraph.storage.header import Format

INDEX = Format("tables", 1)


def make_tables(task: Task[Evaluate]) -> None:
    runs = [Run(description, task.inputs) for description in task.parameters.runs]
    write_tables(runs, task.outputs["index"].parent)
    write_json(task.outputs["index"], INDEX.header(task.provenance))
