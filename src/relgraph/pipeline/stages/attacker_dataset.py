"""The images on which an attacker fits a guard of their own."""

import numpy as np

from relgraph.data.split import CALIBRATION_SHARE, Part, stratified_positions
from relgraph.data.store import DATASET, Dataset
from relgraph.pipeline.stages.task import Task
from relgraph.storage.writer import write_shard

_FEWEST_TO_CALIBRATE = 30
_TEST_SHARE = 0.05  # which later stages expect, though nothing is read from it


def split_for_attacker(task: Task[None]) -> None:
    """The reference images stay. The test part is split anew, and the defender's others go."""
    dataset = Dataset(task.input("dataset"))
    parts = dataset.read("part").copy()
    is_own = parts == Part.TEST
    places = stratified_positions(
        dataset.read("label")[is_own], None, np.random.default_rng(task.seed)
    )
    ranks = places.argsort().argsort() / len(places)
    tested = max(_TEST_SHARE, 1.5 / len(places))
    calibrated = min(max(CALIBRATION_SHARE, _FEWEST_TO_CALIBRATE / len(places)), 0.5)
    bounds = [1 - calibrated - tested, 1 - tested]
    rows = np.flatnonzero(is_own | (parts <= Part.REFERENCE))
    parts[is_own] = Part.FIT + np.searchsorted(bounds, ranks, side="right")
    kept = ("classes", "shape", "white", "recipe", "n_repeats", "parameters")
    fields = task.provenance | {name: dataset.header[name] for name in kept}
    with write_shard(task.outputs["dataset"], DATASET, fields) as shard:
        for batch in dataset.select(rows).batches(64):
            shard.append({name: batch.read(name) for name in ("pixels", "label", "source_id")})
        shard.append_beside({"part": parts[rows]})
