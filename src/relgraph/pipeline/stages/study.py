"""A study's table and figure."""

from relgraph.evaluation.formats import to_csv
from relgraph.evaluation.studies import ablation_table, evidence_table, variants_table
from relgraph.pipeline.stages.parameters import Evaluate
from relgraph.pipeline.stages.task import Task
from relgraph.report.drawing import save_figure, styled
from relgraph.report.figures import evidence_figure, study_figure
from relgraph.storage.atomic import write_text


def make_study(task: Task[Evaluate]) -> None:
    runs, study = task.parameters.runs, task.parameters.study
    table = {"ablation": ablation_table, "evidence": evidence_table}.get(study, variants_table)(
        runs, task.inputs
    )
    write_text(task.outputs["table"], to_csv(table))
    with styled():
        figure = evidence_figure(table) if study == "evidence" else study_figure(table, study)
        save_figure(figure, task.outputs["figure"])
