"""A study's table and figure."""

from relgraph.evaluation.formats import to_csv
from relgraph.evaluation.studies import ablation_table, variants_table
from relgraph.pipeline.stages.parameters import Evaluate
from relgraph.pipeline.stages.task import Task
from relgraph.report.drawing import save_figure, styled
from relgraph.report.figures import study_figure
from relgraph.storage.atomic import write_text


def make_study(task: Task[Evaluate]) -> None:
    runs, study = task.parameters.runs, task.parameters.study
    table = (ablation_table if study == "ablation" else variants_table)(runs, task.inputs)
    write_text(task.outputs["table"], to_csv(table))
    with styled():
        save_figure(study_figure(table, study), task.outputs["figure"])
