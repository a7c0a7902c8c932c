"""The detector stage: fit one detector on each of its fitting sets, and score with every fit."""

from collections import defaultdict
from typing import Any

import numpy as np

from relgraph.data.split import Part
from relgraph.detectors.base import Detector, State
from relgraph.detectors.inputs import Reference
from relgraph.detectors.running import Prepared
from relgraph.detectors.store import CLEAN, DETECTOR, SCORES, StoredSets, create_detector
from relgraph.errors import UndefinedDetectorError
from relgraph.graphs.store import ACTIVATIONS
from relgraph.storage.reader import Shard
from relgraph.storage.task import Task
from relgraph.storage.tensors import with_prefix, write_tensors


def fit_detector(task: Task) -> None:
    detector, sets = create_detector(task.parameters), StoredSets(task)
    fits = _fitting_sets(sets.attacks, detector.learns_from_attacks)
    fits = fits[:1] if task.parameters["pooled_only"] else fits
    states: dict[int, State] = {}
    arrays: State = {}
    scores: State = {}
    try:
        prepared = _prepare(detector, sets, task)
    except UndefinedDetectorError as error:
        for fit in fits:
            fit["note"] = f"undefined: {error}"
    else:
        states = _fit_all(prepared, sets, fits, task.seed)
        scores = _score_all(prepared, sets, fits, states)
        arrays = with_prefix("prepared", prepared.state)
    for number, state in states.items():
        arrays |= with_prefix(f"fit-{number}", state)
    fields = {**task.provenance, "fits": fits, "layout": sets.layout.to_dict()}
    write_tensors(task.outputs["detector"], DETECTOR, fields, arrays)
    write_tensors(task.outputs["scores"], SCORES, fields | {"cost": _cost(detector, sets)}, scores)


def _fitting_sets(attacks: list[str], learns_from_attacks: bool) -> list[dict[str, Any]]:
    """Each distinct set of attacks to fit on, with the (fitted_on, attack) rows it serves."""
    uses: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for tested in attacks:
        if learns_from_attacks:
            uses[tuple(attacks)].append(("all", tested))
            uses[tested,].append(("same", tested))
            if len(attacks) > 1:
                uses[tuple(name for name in attacks if name != tested)].append(("others", tested))
        else:
            uses[()].append(("clean", tested))
    return [{"attacks": list(names), "uses": rows, "note": ""} for names, rows in uses.items()]


def _prepare(detector: Detector, sets: StoredSets, task: Task) -> Prepared:
    state, model = {}, None
    if "reference" in detector.needs:
        reference = Reference.read(Shard(task.input("reference"), ACTIVATIONS))
        state = detector.prepare(reference, task.seed)
    if detector.needs & {"model", "gpu"}:
        from relgraph.models.store import model_for

        model = model_for(task)
    return Prepared(detector, state, sets.layout, model)


def _fit_all(
    prepared: Prepared, sets: StoredSets, fits: list[dict[str, Any]], seed: int
) -> dict[int, State]:
    names = [CLEAN, *fits[0]["attacks"]]
    tables = [sets.tables[name] for name in names]
    join = prepared.examples([table.select(table.read("part") == Part.FIT) for table in tables])
    states = {}
    for number, fit in enumerate(fits):
        examples = join([names.index(name) for name in fit["attacks"]])
        try:
            if fit["attacks"] and not examples.adversarial.any():
                raise UndefinedDetectorError("no image of the fit part was fooled")
            states[number] = prepared.detector.fit(examples, seed)
            fit["note"] = prepared.detector.note(states[number])
        except UndefinedDetectorError as error:
            fit["note"] = f"undefined: {error}"
        print(f"fitted on {', '.join([CLEAN, *fit['attacks']])}. {fit['note']}", flush=True)
    return states


def _score_all(
    prepared: Prepared, sets: StoredSets, fits: list[dict[str, Any]], states: dict[int, State]
) -> State:
    """Scores as "fit/set": of the clean calibration images, and of each set's test part."""
    clean = sets.tables[CLEAN]
    tables = {name: t.select(t.read("part") == Part.TEST) for name, t in sets.tables.items()}
    tables["calibration"] = clean.select(clean.read("part") == Part.CALIBRATION)
    scores: State = {}
    for name, table in tables.items():
        parts = {
            number: [np.empty(0)]
            for number in states
            if name not in sets.attacks or any(name == tested for _, tested in fits[number]["uses"])
        }
        for batch in prepared.batches(table):
            with sets.time("measure", len(batch)):
                measured = prepared.measure(batch)
            for number, own in parts.items():
                with sets.time("score", len(batch)):
                    own.append(prepared.score(measured, states[number]))
        scores |= {f"{number}/{name}": np.concatenate(own) for number, own in parts.items()}
    return scores


def _cost(detector: Detector, sets: StoredSets) -> dict[str, float]:
    """Milliseconds per input: for the model with its graphs and views, and for the detector."""
    work = ["graphs" if "graphs" in detector.needs else "forward"]
    work += ["importance"] if "importance" in detector.needs else []
    model_ms = sum(map(sets.time.ms_per_input, work))
    if "views" in detector.needs:
        # Without graphs, each view costs a forward pass.
        n_views = sets.tables[CLEAN].select(0).read("view_logits").shape[1]
        model_ms += (
            sets.time.ms_per_input("views") if "graphs" in detector.needs else n_views * model_ms
        )
    return {
        "model_ms": model_ms,
        "detector_ms": sum(map(sets.time.ms_per_input, ("measure", "score"))),
    }
