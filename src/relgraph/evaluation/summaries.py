"""The tables beside `detection`, and each input's scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from relgraph.attacks.store import ADAPTIVE_SET
from relgraph.attacks.threat import Norm
from relgraph.data.store import file_names
from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.statistics.conformal import RATE, expected_false_alarms, p_values
from relgraph.detectors.statistics.shares import interval, share
from relgraph.detectors.store import CALIBRATION, PROVEN
from relgraph.evaluation.detection import flagged_share
from relgraph.evaluation.runs import Run
from relgraph.settings import Json
from relgraph.storage.reader import Store
from relgraph.storage.tables import Chain, Table

OF_CORRECT = "_correct"
"""Ends the name of a share that is taken among the images still classified correctly."""
_MAX_VALUES = 20_000_000


def attacks(runs: Sequence[Run]) -> pd.DataFrame:
    rows = []
    for run in runs:
        clean = run.graphs[CLEAN]
        accuracy = np.mean(clean.read("label") == clean.read("prediction"))
        for name, store in run.adversarial.items():
            counts = {
                count: sum(shard.header[count] for shard in store.shards)
                for count in ("n_attacked", "n_correct")
            }
            l2, linf = (pd.Series(store.read(norm), dtype=float) for norm in (Norm.L2, Norm.LINF))
            rows.append(
                {"experiment": run.experiment, "seed": run.seed, "attack": name}
                | run.attacks[name]
                | {"model_accuracy": accuracy, **counts, "n_adversarial": len(store)}
                | {"success_rate": len(store) / (counts["n_correct"] or np.nan)}
                | {"l2_mean": l2.mean(), "l2_median": l2.median()}
                | {"linf_mean": linf.mean(), "linf_max": linf.max()}
                | {"note": "" if len(store) else "the attack fooled no image"}
            )
    return pd.DataFrame(rows)


def false_alarms(runs: Sequence[Run]) -> pd.DataFrame:
    """The share flagged at the 5% threshold, among test images that nobody attacked."""
    rows = []
    for run in runs:
        for case in run.deployable_cases():
            row = {"experiment": run.experiment, "seed": run.seed, "detector": case.detector}
            if case.scores:
                calibration, clean = case.scores[CALIBRATION], case.scores[CLEAN]
                low, high = expected_false_alarms(len(calibration), len(clean), RATE)
                row |= {
                    CLEAN: flagged_share(calibration, clean),
                    "clean_low": low,
                    "clean_high": high,
                }
                row["mistakes"] = flagged_share(calibration, clean[~run.correct])
                for name in (CLEAN, *run.changes):
                    is_correct = run.test[name]["label"] == run.test[name]["prediction"]
                    row[name] = flagged_share(calibration, case.scores[name])
                    row[name + OF_CORRECT] = flagged_share(
                        calibration, case.scores[name][is_correct]
                    )
            rows.append(row)
    return pd.DataFrame(rows)


def adaptive(runs: Sequence[Run]) -> pd.DataFrame:
    """Of the correctly classified test images: the share misclassified, and also unflagged."""
    rows = []
    for run in runs:
        for attack in run.adaptive:
            store = Store(run.files[f"adaptive/{attack['key']}"], ADAPTIVE_SET)
            row = {"experiment": run.experiment, "seed": run.seed, **attack, "n_images": 0}
            if filled := [shard for shard in store.shards if len(shard)]:
                images = Chain(filled).select(Chain(filled).read("source_correct"))
                row |= _of_attacked(images, attack["fpr"])
            rows.append(row | {"note": store.header.get("note", "")})
    keys = [
        "experiment",
        "seed",
        "attack",
        "detector",
        "attacker",
        "norm",
        "eps",
        "fpr",
        "n_images",
    ]
    shares = ["adaptive_success", "adaptive_low", "adaptive_high", "unaware_success"]
    shares += ["adaptive_fooled", "unaware_fooled", "certified", "n_certificates_broken"]
    return pd.DataFrame(rows, columns=[*keys, *shares, "note"])


def _of_attacked(images: Table, fpr: float) -> Json:
    row: Json = {"n_images": len(images)}
    evades = {}
    for kind in ("adaptive", "unaware"):
        fooled = images.read(f"{kind}_fooled")
        evades[kind] = fooled & (images.read(f"{kind}_p_value") > fpr)
        row |= {f"{kind}_fooled": share(fooled), f"{kind}_success": share(evades[kind])}
    row["adaptive_low"], row["adaptive_high"] = interval(evades["adaptive"].sum(), len(images))
    if "certified" in images.columns:
        broken = (certified := images.read("certified")) & (evades["adaptive"] | evades["unaware"])
        row |= {"certified": share(certified), "n_certificates_broken": broken.sum()}
    return row


def certified(runs: Sequence[Run]) -> pd.DataFrame:
    """Of the correctly classified test images: the share that no attack within ε can get past."""
    rows = []
    for run in runs:
        for case in (case for case in run.deployable_cases() if PROVEN in case.scores):
            is_safe = p_values(case.scores[CALIBRATION], case.scores[PROVEN][run.correct]) <= RATE
            eps = run.detectors[case.detector].header["robust_witness"]["eps"]
            figures = len(is_safe), share(is_safe), *interval(is_safe.sum(), len(is_safe))
            rows.append((run.experiment, run.seed, case.detector, eps, *figures))
    shares = ["certified", "certified_low", "certified_high"]
    return pd.DataFrame(
        rows, columns=["experiment", "seed", "detector", "eps", "n_images", *shares]
    )


def cost(runs: Sequence[Run]) -> pd.DataFrame:
    rows = [
        {"experiment": run.experiment, "detector": name, **stored.header["cost"]}
        for run in runs
        for name, stored in run.detectors.items()
    ]
    table = pd.DataFrame(rows).groupby(["experiment", "detector"], sort=False).mean()
    table.insert(0, "ms_per_input", table.sum(axis=1))
    return table.reset_index()


def scores(run: Run) -> pd.DataFrame:
    """A row for each test input and each fit that scored it."""
    frames, deployable = [], run.deployable_cases()
    for case in run.cases():
        fitted_on = f"{case.fitted_on}" + ("" if case.is_deployable else f":{case.attack}")
        names = [case.attack]
        if not case.is_deployable:
            names.append(CLEAN)
        elif case.attack == deployable[0].attack:  # one fit scores these once
            names += [CLEAN, *run.changes]
        for name in names if case.scores else []:
            values = case.scores[name]
            columns: Json = {"detector": case.detector, "fitted_on": fitted_on, "set": name}
            columns |= run.test[name]
            columns |= {"score": values, "p_value": p_values(case.scores[CALIBRATION], values)}
            frames.append(pd.DataFrame(columns))
    if not frames:
        return pd.DataFrame(columns=["detector", "fitted_on", "set", "score", "p_value"])
    table = pd.concat(frames, ignore_index=True)
    if "name" in run.dataset.columns:
        held_out = run.dataset.held_out
        file_of = dict(zip(held_out.read("source_id"), file_names(held_out), strict=True))
        table.insert(4, "file", table["source_id"].map(file_of))
    return table


def degree_shifts(runs: Sequence[Run]) -> pd.DataFrame:
    """The paper's attack strength: W1 between a node's degrees on copies and on their sources."""
    rows = []
    for run in runs:
        if (layout := run.layout) is None:
            continue
        clean = run.graphs[CLEAN]
        row_of = pd.Index(clean.read("source_id"))
        for attack in run.attacks:
            copies = run.graphs[attack].select(slice(_MAX_VALUES // layout.n_measured))
            if not len(copies):
                continue
            sources = clean.read("degree", row_of.get_indexer(copies.read("source_id")))
            distances = wasserstein(sources, copies.read("degree"))
            for layer, nodes in enumerate(layout.by_layer(distances)):
                rows.append(
                    (run.experiment, run.seed, attack, layer, layout.names[layer], nodes.mean())
                )
    return pd.DataFrame(
        rows, columns=["experiment", "seed", "attack", "layer", "module", "wasserstein"]
    )


def wasserstein(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each column of two samples of equal size."""
    ordered = [np.sort(sample.T.astype(np.int32, order="C")) for sample in (first, second)]
    return np.asarray(np.abs(ordered[0] - ordered[1]).mean(1))
