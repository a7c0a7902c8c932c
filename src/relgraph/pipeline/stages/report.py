"""The report stage."""

from relgraph.pipeline.stages.parameters import Evaluate
from relgraph.pipeline.stages.task import Task
from relgraph.report.page import write_report
from relgraph.storage.header import Format

REPORT = Format("report", 1)


def make_report(task: Task[Evaluate]) -> None:
    header = REPORT.header({"seed": task.seed, "digest": task.digest})
    write_report(task.parameters.runs, task.inputs, task.outputs["page"], header)
