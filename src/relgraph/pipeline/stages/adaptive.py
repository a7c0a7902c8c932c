"""The adaptive stage: one shard of test images against one detector, at one ε."""

import numpy as np

from relgraph.adaptive.attack import evade
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.built_in import threat_of
from relgraph.attacks.checked import batch_seed, images_and_labels, judge, run_attack
from relgraph.attacks.methods.gradient import Pgd
from relgraph.attacks.store import ADAPTIVE_SET
from relgraph.data.split import Part
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.store import StoredDetector
from relgraph.errors import CalibrationError, UndefinedDetectorError
from relgraph.pipeline.stages.extractor import extractor_for
from relgraph.pipeline.stages.labels import clean_images
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import AttackDetector
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import device_of
from relgraph.runtime.precision import exact_float32
from relgraph.storage.tables import Table, image_shape
from relgraph.storage.writer import write_shard
from relgraph.views.store import read_key


def attack_detector(task: Task[AttackDetector]) -> None:
    given, key = task.parameters, read_key(task.input("key"))
    sources = clean_images(task).where("part", Part.TEST).select(slice(given.max_images))
    with write_shard(task.outputs["images"], ADAPTIVE_SET, task.provenance) as shard:
        try:
            fitted = StoredDetector(task.input("scores"), task.input("detector")).load()
            fitted = fitted.calibrated(fitted.calibration, given.attack.fpr)
        except (UndefinedDetectorError, CalibrationError) as error:
            shard.fields["note"] = f"undefined: {error}"
            return
        needs = fitted.detector.needs
        extractor = extractor_for(task, model_for(task), needs, given.graph, given.views, key)
        # Every view's activations are held until the backward pass.
        size = max(1, extractor.batch_size(image_shape(sources)) // (1 + len(given.views)))
        for index, batch in enumerate(sources.select(task.rows(len(sources))).batches(size)):
            seed = batch_seed(task.seed, index, task.shard[0])
            shard.append(_attack(fitted, extractor, given.attack, batch, seed))


def _attack(
    fitted: FittedDetector,
    extractor: EvidenceExtractor,
    settings: AdaptiveSettings,
    sources: Table,
    seed: tuple[int, ...],
) -> dict[str, np.ndarray]:
    pgd, model = Pgd(eps=settings.eps[0], steps=settings.steps), extractor.model
    threat, (images, labels) = threat_of(pgd), images_and_labels(sources)
    unaware = run_attack(pgd, model, images, labels, seed)
    copies, correct, device = images.clone(), unaware.source_correct, device_of(model)
    if correct.any():
        with exact_float32():
            chosen = images[correct].to(device), labels[correct].to(device)
            copies[correct] = evade(
                fitted, extractor, threat, *chosen, settings, np.random.default_rng(seed)
            ).cpu()
    aware = judge(threat, model, images, copies, labels, "the adaptive attack")
    columns = {"source_id": sources.read("source_id"), "source_correct": correct.numpy()}
    for name, outcome in (("adaptive", aware), ("unaware", unaware)):
        scores = extractor.predict_and_score(fitted, [outcome.images])[1]
        columns[f"{name}_fooled"] = outcome.success.numpy()
        columns[f"{name}_p_value"] = fitted.p_values(scores)
    passed = aware.success.numpy() & (columns["adaptive_p_value"] > fitted.fpr)
    print(f"{passed.sum()} of {int(correct.sum())} got past", flush=True)
    return columns | {"image": copies.numpy()}
