"""The guard stage: an experiment's detector, packed for use outside the pipeline."""

import secrets

import numpy as np

from relgraph.data.decoding.recipe import FileSettings, Recipe
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.evidence.sets import CLEAN, Evidence
from relgraph.detectors.store import StoredDetector
from relgraph.errors import CalibrationError, UndefinedDetectorError
from relgraph.graphs.store import GRAPH_STORE, stored_layout
from relgraph.guard.state import GUARD, GuardState
from relgraph.guard.summary import HeldBack
from relgraph.guard.tensor_form import TensorForm
from relgraph.pipeline.stages.extractor import extractor_for
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import PackGuard
from relgraph.pipeline.stages.task import Task
from relgraph.settings import Json
from relgraph.storage.reader import Store
from relgraph.storage.tensors import write_tensors
from relgraph.views.store import KEY_BYTES


def pack_guard(task: Task[PackGuard]) -> None:
    try:
        _assemble(task).write(task.outputs["guard"], task.provenance)
    except (UndefinedDetectorError, CalibrationError) as error:
        header = task.provenance | {"unusable": f"undefined: {error}"}
        write_tensors(task.outputs["guard"], GUARD, header, {})


def _assemble(task: Task[PackGuard]) -> GuardState:
    given, stored = task.parameters, StoredDetector(task.input("scores"), task.input("detector"))
    fitted, scores, model = stored.load(), stored.deployable.scores, model_for(task)
    # Any key gives views of the same distribution, so the fit and the threshold still hold.
    key = secrets.token_bytes(KEY_BYTES)
    extractor = extractor_for(task, model, fitted.detector.needs, given.graph, given.views, key)
    graphs = Store(task.inputs[f"graphs/{CLEAN}"], GRAPH_STORE)
    clean = Evidence(graphs, stored_layout(graphs.header))
    labels = clean.part(Part.TEST).table.read("label")
    attacked = {name: scores[name] for name in given.threats}
    changed = [np.empty(0)]
    for name in given.changes:
        rows = Store(task.inputs[f"graphs/{name}"], GRAPH_STORE)
        changed.append(scores[name][rows.read("label") == rows.read("prediction")])
    held_back = HeldBack(scores[CLEAN], labels, attacked, given.threats, np.concatenate(changed))
    form = TensorForm(_recipe(Dataset(task.input("dataset")), given.files))
    return GuardState.assemble(fitted, extractor, form, held_back, clean.part(Part.FIT), model)


def _recipe(dataset: Dataset, files: Json) -> Recipe:
    if dataset.header["recipe"] is not None:
        return Recipe(**dataset.header["recipe"])
    return FileSettings(**files, white=dataset.given_white).recipe(dataset.shape)
