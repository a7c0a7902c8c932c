"""The guard stage: an experiment's detector, packed for use outside the pipeline."""

import secrets

from relgraph.data.decoding import Decoding
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.profiles import class_profile
from relgraph.detectors.screen import stored_screen
from relgraph.detectors.store import CLEAN, SCORES
from relgraph.errors import UndefinedDetectorError
from relgraph.graphs.store import GRAPH_STORE
from relgraph.guarding.store import GUARD, Contents, make_probes, save_guard
from relgraph.guarding.summary import HeldBack
from relgraph.storage.reader import Store
from relgraph.storage.task import Task
from relgraph.storage.tensors import read_tensors, under_prefix, write_tensors
from relgraph.views.store import KEY_BYTES

FPR = 0.05
_IMAGES_FOR_PROFILE = 4000


def pack_guard(task: Task) -> None:
    try:
        # Any key gives views of the same distribution, so the fit and the threshold still hold.
        screen = stored_screen(task, secrets.token_bytes(KEY_BYTES))
    except UndefinedDetectorError as error:
        write_tensors(task.outputs["guard"], GUARD, task.provenance | {"unusable": str(error)}, {})
        return
    dataset, graphs = Dataset(task.input("dataset")), Store(task.inputs["graphs"], GRAPH_STORE)
    fit, test = (graphs.select(graphs.read("part") == part) for part in (Part.FIT, Part.TEST))
    fit = fit.select(slice(_IMAGES_FOR_PROFILE))
    scores = under_prefix("0", read_tensors(task.input("scores"), SCORES)[1])
    threats = task.parameters["threats"]
    held_back = HeldBack(
        scores[CLEAN], test.read("label"), {n: scores[n] for n in threats}, threats
    )
    probes = make_probes(screen.prepared.model, dataset.shape)
    profile = class_profile(fit.read("degree"), fit.read("prediction"), probes["logits"].shape[1])
    contents = Contents(screen, FPR, _decoding(dataset), held_back, profile, probes)
    save_guard(task.outputs["guard"], contents, task.provenance)


def _decoding(dataset: Dataset) -> Decoding:
    if dataset.header["decoding"] is not None:
        return Decoding(**dataset.header["decoding"])
    white = dataset.header["white"]
    return (
        Decoding(dataset.shape, white, dtype="float32") if white > 255 else Decoding(dataset.shape)
    )
