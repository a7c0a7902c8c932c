"""The adaptive stage: one shard of test images against one detector, at one ε."""

import numpy as np
import torch

from relgraph.adaptive.attack import evade
from relgraph.adaptive.store import ADAPTIVE_SET
from relgraph.attacks.checked import check_bound, judge, run_attack
from relgraph.attacks.gradient import Pgd
from relgraph.attacks.store import clean_images
from relgraph.data.split import Part
from relgraph.detectors.conformal import shortage
from relgraph.detectors.screen import Screen, stored_screen
from relgraph.errors import UndefinedDetectorError
from relgraph.runtime import device_of, exact_float32
from relgraph.storage.tables import Table
from relgraph.storage.task import Task
from relgraph.storage.writer import write_shard
from relgraph.views.store import read_key


def attack_detector(task: Task) -> None:
    clean = clean_images(task.input("dataset"), task.input("model"))
    sources = clean.select(clean.read("part") == Part.TEST).select(
        slice(task.parameters["max_images"])
    )
    with write_shard(task.outputs["images"], ADAPTIVE_SET, task.provenance) as shard:
        try:
            screen = stored_screen(task, read_key(task.input("key")))
            if too_few := shortage(len(screen.calibration), task.parameters["options"]["fpr"]):
                raise UndefinedDetectorError(f"undefined: {too_few}")
        except UndefinedDetectorError as error:
            shard.fields["note"] = str(error)
            return
        size = screen.analyser.extractor.batch_size(sources.select(0).read("image").shape[1:])
        # Every view's activations are held until the backward pass.
        held = 2 + 2 * len(screen.analyser.views) * ("views" in screen.prepared.detector.needs)
        batches = sources.select(task.rows(len(sources))).batches(max(1, 2 * size // held))
        for index, batch in enumerate(batches):
            shard.append(_attack(screen, batch, task, (task.seed, task.shard[0], index)))


def _attack(
    screen: Screen, sources: Table, task: Task, seed: tuple[int, ...]
) -> dict[str, np.ndarray]:
    options, model = task.parameters["options"], screen.analyser.extractor.model
    images, labels = (torch.from_numpy(sources.read(column)) for column in ("image", "label"))
    unaware = run_attack(
        Pgd(eps=options["eps"], steps=options["steps"]), model, images, labels, seed
    )
    copies, correct, device = images.clone(), unaware.source_correct, device_of(model)
    if correct.any():
        with exact_float32():
            chosen = images[correct].to(device), labels[correct].to(device)
            copies[correct] = evade(
                screen, *chosen, **options, rng=np.random.default_rng(seed)
            ).cpu()
    aware = judge(model, images, copies, labels, "the adaptive attack's images")
    check_bound(aware, options["eps"], "linf", "the adaptive attack")
    columns = {"source_id": sources.read("source_id"), "source_correct": correct.numpy()}
    for name, outcome in (("adaptive", aware), ("unaware", unaware)):
        columns[f"{name}_fooled"] = outcome.success.numpy()
        columns[f"{name}_p_value"] = screen.p_values(screen.score(outcome.images)[1])
    passed = aware.success.numpy() & (columns["adaptive_p_value"] > options["fpr"])
    print(f"{passed.sum()} of {int(correct.sum())} got past", flush=True)
    return columns | {"image": copies.numpy()}
