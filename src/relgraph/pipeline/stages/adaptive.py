"""The adaptive stage: one shard of test images against one detector, by one attacker at one ε."""

from dataclasses import replace

import numpy as np

from relgraph.adaptive.defence import Defence
from relgraph.adaptive.trial import Trial
from relgraph.attacks.checked import batch_seed, images_and_labels
from relgraph.attacks.grid import grid_of
from relgraph.attacks.store import ADAPTIVE_SET
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.fused.veto import least_scores
from relgraph.detectors.store import StoredDetector
from relgraph.errors import CalibrationError, UndefinedDetectorError
from relgraph.models.networks import Classifier
from relgraph.pipeline.stages.extractor import extractor_for
from relgraph.pipeline.stages.labels import clean_images
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import AttackDetector
from relgraph.pipeline.stages.task import Task
from relgraph.storage.tables import Table, image_shape
from relgraph.storage.tensors import Arrays, under_prefix
from relgraph.storage.writer import write_shard
from relgraph.views.store import read_key


def attack_detector(task: Task[AttackDetector]) -> None:
    given, model = task.parameters, model_for(task)
    tested = clean_images(task).where("part", Part.TEST)
    sources = tested.select(slice(given.max_images))
    white = Dataset(task.input("dataset")).header["white"]
    with write_shard(task.outputs["images"], ADAPTIVE_SET, task.provenance) as shard:
        try:
            defence, own = _defence(task, model), None
            if inputs := under_prefix("attacker", task.inputs):
                own = _defence(replace(task, inputs=inputs), model)
        except (UndefinedDetectorError, CalibrationError) as error:
            shard.fields["note"] = f"undefined: {error}"
            return
        levels = grid_of(tested, white) if given.quantize else None
        trial = Trial(defence, given.attack, levels, tested, own)
        size = trial.batch_size(image_shape(sources))
        for index, batch in enumerate(sources.select(task.rows(len(sources))).batches(size)):
            shard.append(_columns(trial, batch, batch_seed(task.seed, index, task.shard[0])))


def _defence(task: Task[AttackDetector], model: Classifier) -> Defence:
    given, key = task.parameters, read_key(task.input("key"))
    fitted = StoredDetector(task.input("scores"), task.input("detector")).load()
    extractor = extractor_for(task, model, fitted.detector.needs, given.graph, given.views, key)
    return Defence(fitted.calibrated(fitted.calibration, given.attack.fpr), extractor)


def _columns(trial: Trial, sources: Table, seed: tuple[int, ...]) -> Arrays:
    fitted, witness = trial.defence.fitted, trial.defence.extractor.robust_witness
    columns = trial(sources, seed) | {"source_id": sources.read("source_id")}
    for name in ("adaptive", "unaware"):
        scores = columns.pop(f"{name}_score")
        columns |= {
            f"{name}_fooled": np.isfinite(scores),
            f"{name}_p_value": fitted.p_values(scores),
        }
    if witness and witness.kind == "certified" and trial.settings.norm == "linf":
        odds = witness.least_odds(*images_and_labels(sources), trial.settings.eps[0])
        columns["certified"] = fitted.flags(least_scores(odds.numpy(), fitted.state))
    passed = columns["adaptive_fooled"] & (columns["adaptive_p_value"] > fitted.fpr)
    print(f"{passed.sum()} of {columns['source_correct'].sum()} got past", flush=True)
    return columns
