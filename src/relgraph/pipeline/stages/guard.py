"""The guard stage: an experiment's detector, packed for use outside the pipeline."""

import secrets
from dataclasses import replace

import numpy as np

from relgraph.attacks.store import open_adversarial_set
from relgraph.data.decoding.recipe import FileSettings, Recipe
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.store import PROVEN, StoredDetector
from relgraph.errors import CalibrationError, UndefinedDetectorError
from relgraph.graphs.collection import Graphs
from relgraph.graphs.store import GRAPH_STORE, stored_layout
from relgraph.guard.explanation.paths import IMAGES_FOR_USUAL_PATHS, path_columns, usual_paths
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.guard.records import Calibration, HeldBack, Judged
from relgraph.guard.state import GUARD, GuardState
from relgraph.pipeline.stages.extractor import extractor_for
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import PackGuard
from relgraph.pipeline.stages.task import Task
from relgraph.settings import Json
from relgraph.storage.reader import Store
from relgraph.storage.tables import Chain, MemoryTable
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
    calibration, clean = (
        Judged.from_table(values, graphs.where("part", part))
        for values, part in ((fitted.calibration, Part.CALIBRATION), (scores[CLEAN], Part.TEST))
    )
    correct = graphs.where("part", Part.TEST).read("source_id")[clean.labels == clean.predictions]
    threats = {
        name: threat | {"n_tried": int(np.isin(correct, _tested(task, name)).sum())}
        for name, threat in given.threats.items()
    }
    changed = [np.empty(0)]
    for name in given.changes:
        rows = Store(task.inputs[f"graphs/{name}"], GRAPH_STORE)
        changed.append(scores[name][rows.read("label") == rows.read("prediction")])
    attacked, classes = {name: scores[name] for name in threats}, np.unique(graphs.read("label"))
    proven = scores[PROVEN][clean.labels == clean.predictions] if PROVEN in scores else None
    robust = extractor.robust_witness
    layout, usual = stored_layout(graphs.header), {}
    if layout is not None:
        batches = graphs.where("part", Part.FIT).select(slice(IMAGES_FOR_USUAL_PATHS)).batches(32)
        usual = usual_paths(Chain([MemoryTable(path_columns(Graphs(b, layout))) for b in batches]))
    return GuardState.assemble(
        replace(fitted, fpr=given.rate["fpr"]),
        extractor,
        TensorForm(_recipe(Dataset(task.input("dataset")), given.files)),
        Calibration(calibration, given.rate["among"], may_borrow=True),
        HeldBack(clean, attacked, threats, np.concatenate(changed), classes, proven),
        model.class_names,
        layout,
        usual,
        model,
        given_robust_witness=robust.network if robust and robust.kind == "given" else None,
    )


def _tested(task: Task[PackGuard], attack: str) -> list[int]:
    shards = open_adversarial_set(task.inputs[f"images/{attack}"]).shards
    return [source for shard in shards for source in shard.header["tested"]]


def _recipe(dataset: Dataset, files: Json) -> Recipe:
    if dataset.header["recipe"] is not None:
        return Recipe(**dataset.header["recipe"])
    return FileSettings(**files, white=dataset.given_white).recipe(dataset.shape)
