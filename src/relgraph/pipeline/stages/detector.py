"""The detector stage: fit one detector on each of its fitting sets, and score with every fit."""

from typing import TYPE_CHECKING

import numpy as np

from relgraph import plugins
from relgraph.data.split import Part
from relgraph.detectors.base import Detector
from relgraph.detectors.evidence.sets import CLEAN, InputSet, Role
from relgraph.detectors.fitted import FittedDetector, score_with_each
from relgraph.detectors.fitting import fit_on_each
from relgraph.detectors.protocol import FitRecord, fitting_sets
from relgraph.detectors.robust.settings import ROBUST_WITNESS
from relgraph.detectors.settings import LOOKS, ROBUST_OPINION
from relgraph.detectors.store import CALIBRATION, PROVEN, write_fits
from relgraph.errors import UndefinedDetectorError, UnsupportedModelError
from relgraph.pipeline.stages.evidence import StoredSets, stored_reference
from relgraph.pipeline.stages.parameters import FitDetector
from relgraph.pipeline.stages.task import Task
from relgraph.storage.stopwatch import Stopwatch
from relgraph.storage.tensors import read_tensors, under_prefix

if TYPE_CHECKING:
    from torch import nn


def fit_and_score(task: Task[FitDetector]) -> None:
    given = task.parameters
    detector: Detector = plugins.create(given.method, given.options)
    models = {need: _model(task, detector, need) for need in {"model", "witness"} & detector.needs}
    stored = StoredSets(task, given.sets, **models)
    detector = detector.settled(stored.granted)
    if "graphs" in detector.needs and stored.why_no_graphs:
        raise UnsupportedModelError(
            f"{type(detector).__name__} reads graphs, and {stored.why_no_graphs}. Choose "
            "`detectors` that need none, such as fused-nograph"
        )
    records = fitting_sets(given.families, detector)
    records = [record for record in records if record.is_deployable or not given.deployable_only]
    reference = stored_reference(task) if "reference" in task.inputs else None
    sets, choices = stored.sets + stored.drawn, [record.attacks for record in records]
    is_hardened = ROBUST_OPINION in detector.needs
    robust, odds = (
        read_tensors(task.input("robust-witness"), ROBUST_WITNESS) if is_hardened else ({}, {})
    )
    results = fit_on_each(detector, sets, reference, task.seed, choices, under_prefix("fit", odds))
    defined = []
    for record, result in zip(records, results, strict=True):
        if isinstance(result, UndefinedDetectorError):
            record.note = f"undefined: {result}"
        else:
            record.note, record.state = detector.note(result.state), result.state
            record.scores[CALIBRATION] = result.calibration
            if "test/odds" in odds:
                from relgraph.detectors.fused.veto import least_scores  # which imports torch

                record.scores[PROVEN] = least_scores(odds["test/odds"], result.state)
            defined.append((record, result))
        print(f"fitted on {', '.join([CLEAN, *record.attacks])}. {record.note}")
    for inputs in stored.sets:
        _score_test_part(inputs, defined, stored.time)
    header = task.provenance | {"cost": _cost(detector, stored)}
    header["robust_witness"] = robust.get("witness")
    header["settled"] = detector.model_dump(mode="json")
    prepared = defined[0][1].prepared if defined else {}
    write_fits(task.outputs["detector"], task.outputs["scores"], header, prepared, records)


def _model(task: Task[FitDetector], detector: Detector, need: str) -> "nn.Module":
    from relgraph.pipeline.stages import model as models  # the other detectors do without torch

    model = models.model_for(task) if need == "model" else models.second_model_for(task)[0]
    if task.device != "cpu" and "gpu" not in detector.needs:  # its tensors are on the CPU
        model.register_forward_pre_hook(lambda _, inputs: inputs[0].to(task.device))
        model.register_forward_hook(lambda _, inputs, logits: logits.cpu())
    return model


def _score_test_part(
    inputs: InputSet, fits: list[tuple[FitRecord, FittedDetector]], timed: Stopwatch
) -> None:
    if inputs.role is Role.ATTACKED:
        fits = [pair for pair in fits if any(inputs.name == tested for _, tested in pair[0].uses)]
    scores = score_with_each([fit for _, fit in fits], inputs.evidence.part(Part.TEST), timed)
    for (record, _), values in zip(fits, scores, strict=True):
        record.scores[inputs.name] = values


def _cost(detector: Detector, stored: StoredSets) -> dict[str, float]:
    """Milliseconds per input: for the model with all its evidence, and for the detector."""
    ms, has_graphs = stored.time.ms_per_input, "graphs" in detector.needs
    model_ms = ms("graphs" if has_graphs else "forward")
    model_ms += ms("importance") if "importance" in detector.needs else 0
    if "views" in detector.needs:
        # Without graphs, each view costs a forward pass.
        n_views = stored.sets[0].evidence.table.read("view_logits", np.arange(1)).shape[1]
        model_ms += ms("views") if has_graphs else n_views * model_ms
    model_ms += sum(ms(name) for name in LOOKS if name in detector.needs)
    return {"model_ms": model_ms, "detector_ms": ms("measure") + ms("score")}
