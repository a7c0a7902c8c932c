"""The stage of the study that silences nodes."""

from relgraph.detectors.store import StoredDetector
from relgraph.errors import InputError
from relgraph.evaluation.ablation import ablate
from relgraph.graphs.extractor import GraphExtractor
from relgraph.pipeline.stages.evidence import StoredSets
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import SilenceNodes
from relgraph.pipeline.stages.task import Task
from relgraph.storage.atomic import write_json
from relgraph.storage.header import Format

ABLATION = Format("ablation", 1)


def silence_nodes(task: Task[SilenceNodes]) -> None:
    state = StoredDetector(task.input("scores"), task.input("detector")).deployable.state
    if not state:
        raise InputError("the ablation needs WSR's set S, and no attack fooled the model")
    sets, graph = StoredSets(task, task.parameters.sets).sets, task.parameters.graph.model_dump()
    rows = ablate(lambda: GraphExtractor(model_for(task), **graph), sets, state["nodes"], task.seed)
    write_json(task.outputs["rows"], ABLATION.header(task.provenance | {"rows": list(rows)}))
