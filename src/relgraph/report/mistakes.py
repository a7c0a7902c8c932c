"""Pictures of what a detector gets wrong: the attacks that it misses, and its false alarms."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from relgraph.attacks.harmless import Changed
from relgraph.data.split import Part
from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.statistics.conformal import RATE, p_values
from relgraph.detectors.store import CALIBRATION
from relgraph.evaluation.runs import Case, Run
from relgraph.report.drawing import WIDTH, draw_image

_COLUMNS, _MOST = 6, 12


class _Pick(NamedTuple):
    name: str
    """Of its set."""
    row: int
    p_value: float


def missed_attacks(run: Run, case: Case) -> Figure | None:
    """The copies that look most ordinary to the detector, each beside its source."""
    picks = _picks(run, case, list(run.attacks), are_flagged=False)[: _MOST * 3 // 4]
    clean, panels = run.dataset.held_out.where("part", Part.TEST), []
    for pick in picks:
        source = clean.read("image", run.sources(pick.name)[[pick.row]])[0]
        copy = run.adversarial[pick.name].where("part", Part.TEST).select(pick.row).read("image")[0]
        label = run.class_name(run.test[pick.name]["label"][pick.row])
        panels += [(source, f"source\n{label}"), (copy, _title(run, pick))]
    return _gallery(panels)


def false_alarms(run: Run, case: Case) -> Figure | None:
    """The correctly classified images that it finds most suspicious."""
    clean, panels = run.dataset.held_out.where("part", Part.TEST), []
    for pick in _picks(run, case, [CLEAN, *run.changes], are_flagged=True)[:_MOST]:
        images = clean if pick.name == CLEAN else Changed(clean, run.changes[pick.name], run.seed)
        panels.append((images.select(pick.row).read("image")[0], _title(run, pick)))
    return _gallery(panels)


def _picks(run: Run, case: Case, names: list[str], are_flagged: bool) -> list[_Pick]:
    """Each set's most glaring mistake comes before any set's second."""
    ranked = []
    for name in names:
        scores, test = case.scores[name], run.test[name]
        p = p_values(case.scores[CALIBRATION], scores)
        is_wrong = (p <= RATE) & (test["label"] == test["prediction"]) if are_flagged else p > RATE
        order = np.argsort(-scores if are_flagged else scores, kind="stable")
        rows = order[is_wrong[order]][:_MOST].tolist()
        ranked += [
            (rank, -is_wrong.mean(), _Pick(name, row, p[row])) for rank, row in enumerate(rows)
        ]
    return [pick for *_, pick in sorted(ranked)]


def _title(run: Run, pick: _Pick) -> str:
    seen = run.class_name(run.test[pick.name]["prediction"][pick.row])
    return f"{pick.name[:20]}\n{seen}, p = {pick.p_value:.2f}"


def _gallery(panels: list[tuple[np.ndarray, str]]) -> Figure | None:
    if not panels:
        return None
    n_rows = -(-len(panels) // _COLUMNS)
    figure = Figure((WIDTH, 1.75 * n_rows), layout="constrained")
    for index, panel in enumerate(panels, 1):
        draw_image(figure.add_subplot(n_rows, _COLUMNS, index), *panel)
    return figure
