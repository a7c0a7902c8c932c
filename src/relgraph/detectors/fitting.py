"""The one way in which a detector is fitted and calibrated, in the pipeline and in a guard."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import MISSING, fields, replace
from typing import Any

import numpy as np
import scipy

from relgraph.data.split import Part
from relgraph.detectors import measuring
from relgraph.detectors.base import Detector, State
from relgraph.detectors.evidence.inputs import Examples, Reference
from relgraph.detectors.evidence.sets import InputSet, Role
from relgraph.detectors.fitted import FittedDetector, score_with_each
from relgraph.detectors.settings import FIT_BYTES
from relgraph.errors import UndefinedDetectorError
from relgraph.storage.tables import Table
from relgraph.storage.tensors import Arrays


def fit_detector(
    detector: Detector,
    sets: Sequence[InputSet],
    reference: Table | None,
    seed: int,
    odds: Arrays | None = None,
) -> FittedDetector:
    """Fit it on all the attacks, or raise UndefinedDetectorError."""
    attacks = [inputs.name for inputs in sets if inputs.role is Role.ATTACKED]
    (result,) = fit_on_each(detector, sets, reference, seed, [attacks], odds)
    if isinstance(result, UndefinedDetectorError):
        raise result
    return result


def fit_on_each(
    detector: Detector,
    sets: Sequence[InputSet],
    reference: Table | None,
    seed: int,
    choices: Sequence[Collection[str]],
    odds: Arrays | None = None,
) -> list[FittedDetector | UndefinedDetectorError]:
    """A fit for each choice of attacks, or why there is none. Inputs are measured once for all.

    The fit parts of the sets that nobody attacked are the negatives. A detector that does not
    learn from attacks sees the clean set alone. That set's calibration part gives the threshold.
    `odds` are a robust witness's, as `robust.choice.odds_for_share` gives them.
    """
    (clean,) = (inputs for inputs in sets if inputs.role is Role.CLEAN)
    wanted = {name for attacks in choices for name in attacks}
    others = [inputs for inputs in sets if inputs.role is Role.HARMLESS or inputs.name in wanted]
    others = others if detector.learns_from_attacks else []
    # By name, so that the order in a config changes nothing.
    ordered = [clean, *sorted(others, key=lambda inputs: inputs.name)]
    try:
        prepared = {}
        if "reference" in detector.needs:
            assert reference is not None
            prepared = detector.prepare(
                Reference.read(replace(clean.evidence, table=reference)), seed
            )
        batches = list(_measure_fit_parts(detector, prepared, ordered))
    except UndefinedDetectorError as error:
        return [error] * len(choices)
    results: list[FittedDetector | UndefinedDetectorError] = []
    for attacks in choices:
        chosen = (b for of, b in batches if of.role != Role.ATTACKED or of.name in attacks)
        examples = _joined(list(chosen))
        if odds:
            odds_of = dict(zip(odds["source_id"].tolist(), odds["odds"].tolist(), strict=True))
            found = [odds_of.get(source, np.nan) for source in examples.source_ids.tolist()]
            least, most = np.array(found, np.float32), odds["most"].item()
            examples = replace(examples, least_odds=least, most_veto_share=most)
        try:
            if detector.learns_from_attacks and not examples.adversarial.any():
                raise UndefinedDetectorError("no image of the fit part was fooled")
            state = detector.fit(examples, seed)
            results.append(FittedDetector(detector, prepared, state, np.empty(0)))
        except UndefinedDetectorError as error:
            results.append(error.with_traceback(None))  # whose frames would hold the examples
    fits = [result for result in results if isinstance(result, FittedDetector)]
    scores = iter(score_with_each(fits, clean.evidence.part(Part.CALIBRATION)))
    return [
        replace(result, calibration=next(scores)) if isinstance(result, FittedDetector) else result
        for result in results
    ]


def _measure_fit_parts(
    detector: Detector, prepared: State, sets: list[InputSet]
) -> Iterator[tuple[InputSet, Examples]]:
    """Sets share FIT_BYTES equally. Rows are in random order, so a prefix is a fair sample."""
    attacks = [inputs.name for inputs in sets if inputs.role is Role.ATTACKED]
    parts = [inputs.evidence.part(Part.FIT) for inputs in sets]
    share = FIT_BYTES // sum(len(part.table) > 0 for part in parts)
    n_classes = parts[0].table.read("logits", np.arange(1)).shape[1]
    for inputs, part in zip(sets, parts, strict=True):
        room, is_attacked = share, inputs.role is Role.ATTACKED
        for batch in measuring.batches(detector, part):
            measured, rows = measuring.measure(detector, prepared, batch), batch.table
            number = attacks.index(inputs.name) + 1 if is_attacked else 0
            roles = np.full(len(rows), is_attacked), np.full(len(rows), number)
            known = rows.read("label"), *roles, rows.read("source_id"), n_classes
            yield inputs, Examples(measured.features, measured.predictions, *known)
            if (room := room - _n_bytes(measured.features)) <= 0:
                break


def _joined(batches: list[Examples]) -> Examples:
    names = [f.name for f in fields(Examples) if f.default is MISSING and f.name != "n_classes"]
    return replace(batches[0], **{n: _stack([getattr(b, n) for b in batches]) for n in names})


def _n_bytes(features: Any) -> int:
    if isinstance(features, dict):
        return sum(map(_n_bytes, features.values()))
    return int(features.nbytes if isinstance(features, np.ndarray) else 2 * features.data.nbytes)


def _stack(features: list[Any]) -> Any:
    if isinstance(features[0], dict):
        return {name: _stack([part[name] for part in features]) for name in features[0]}
    if isinstance(features[0], np.ndarray):
        return np.concatenate(features)
    return scipy.sparse.vstack(features, format="csr")
