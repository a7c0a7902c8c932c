"""The guard stage: an experiment's detector, packed for use outside the pipeline."""

import secrets
from dataclasses import replace

import numpy as np

from relgraph.data.recipe import FileSettings, Recipe
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.conformal import images_needed, shortage
from relgraph.detectors.profiles import class_profile
from relgraph.detectors.screen import Screen, stored_screen
from relgraph.detectors.store import CLEAN, SCORES
from relgraph.errors import UndefinedDetectorError
from relgraph.graphs.store import GRAPH_STORE
from relgraph.guarding.model_identity import make_probes
from relgraph.guarding.store import GUARD, Contents, save_guard
from relgraph.guarding.summary import HeldBack
from relgraph.guarding.tensor_form import TensorForm
from relgraph.storage.reader import Store
from relgraph.storage.task import Task
from relgraph.storage.tensors import read_tensors, under_prefix, write_tensors
from relgraph.views.store import KEY_BYTES

FPR = 0.05
_IMAGES_FOR_PROFILE = 4000


def pack_guard(task: Task) -> None:
    try:
        save_guard(task.outputs["guard"], _contents(task), task.provenance)
    except UndefinedDetectorError as error:
        write_tensors(task.outputs["guard"], GUARD, task.provenance | {"unusable": str(error)}, {})


def _contents(task: Task) -> Contents:
    # Any key gives views of the same distribution, so the fit and the threshold still hold.
    screen = stored_screen(task, secrets.token_bytes(KEY_BYTES))
    dataset, graphs = Dataset(task.input("dataset")), Store(task.inputs["graphs"], GRAPH_STORE)
    fit, test = (graphs.select(graphs.read("part") == part) for part in (Part.FIT, Part.TEST))
    fit = fit.select(slice(_IMAGES_FOR_PROFILE))
    scores = under_prefix("0", read_tensors(task.input("scores"), SCORES)[1])
    threats = task.parameters["threats"]
    held_back = HeldBack(
        scores[CLEAN], test.read("label"), {n: scores[n] for n in threats}, threats
    )
    screen, held_back = _with_enough_calibration(screen, held_back)
    model, form = screen.prepared.model, TensorForm(_recipe(dataset, task))
    probes = make_probes(model, dataset.shape)
    profile = class_profile(fit.read("degree"), fit.read("prediction"), probes["logits"].shape[1])
    return Contents(screen, FPR, form, held_back, profile, probes, model)


def _with_enough_calibration(screen: Screen, held_back: HeldBack) -> tuple[Screen, HeldBack]:
    """A short calibration part borrows test images, which the fit has not seen either."""
    short = max(0, images_needed(FPR) - len(screen.calibration))
    if short >= len(held_back.clean):
        too_few = shortage(len(screen.calibration), FPR)
        raise UndefinedDetectorError(f"undefined: {too_few}. Hold out more images")
    calibration = np.concatenate([screen.calibration, held_back.clean[:short]])
    rest = replace(held_back, clean=held_back.clean[short:], labels=held_back.labels[short:])
    return replace(screen, calibration=calibration), rest


def _recipe(dataset: Dataset, task: Task) -> Recipe:
    if dataset.header["recipe"] is not None:
        return Recipe(**dataset.header["recipe"])
    return FileSettings(**task.parameters["files"], white=dataset.given_white).recipe(dataset.shape)
