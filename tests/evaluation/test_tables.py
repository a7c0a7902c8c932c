import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from relgraph.detectors.evidence.sets import CLEAN
from relgraph.evaluation.bootstrap import Resampling
from relgraph.evaluation.detection import detection_by_seed, differences, over_seeds
from relgraph.evaluation.formats import to_csv, to_latex, to_markdown
from relgraph.evaluation.runs import Case, Run


def test_a_resample_weights_each_copy_by_its_source():
    rng, resampling = np.random.default_rng(0), Resampling(30, 0)
    sources, scores = np.r_[np.arange(25), rng.integers(30, size=40)], rng.integers(8, size=65)
    found = resampling.aurocs(scores[:25], sources[:25], scores[25:], sources[25:])
    for index in range(5):
        weights = resampling.counts[sources, index]
        assert found[index] == pytest.approx(
            roc_auc_score(np.arange(65) >= 25, scores, sample_weight=weights)
        )


class MadeUpRun(Run):
    """Four clean test images, the last misclassified. Attack a fools three, and b two."""

    def __init__(self, seed, shift):
        self.experiment, self.seed, self.attacks = "made-up", seed, {"a": {}, "b": {}}
        self.correct = np.array([True, True, True, False])
        ids = {CLEAN: [40, 10, 30, 20], "a": [10, 30, 40], "b": [40, 30]}
        self.test = {name: {"source_id": np.array(own)} for name, own in ids.items()}
        self._shift = shift

    def cases(self):
        for detector, shift in (("first", 0), ("second", self._shift)):
            scores = {"calibration": np.arange(19.0), CLEAN: np.array([1.0, 2, 3, 50])}
            scores |= {"a": np.array([30.0, 30, 2.5]) + shift, "b": np.array([30.0, 10]) + shift}
            yield from (Case(detector, "all", attack, "", scores) for attack in self.attacks)


def test_rates_and_the_worst_case():
    rows = detection_by_seed([MadeUpRun(0, 0)]).query("detector == 'first'").set_index("attack")
    assert rows.auroc.to_dict() == pytest.approx({"a": 8 / 9, "b": 1, "worst-case": 8 / 9})
    assert rows.auroc_all["b"] == 0.75 and rows.fpr_at_5["b"] == 0.25
    assert rows.tpr_at_5.to_dict() == pytest.approx({"a": 2 / 3, "b": 1 / 2, "worst-case": 1 / 3})
    assert rows.tpr_at_1.isna().all() and "need 99 calibration images" in rows.note["a"]
    assert rows.n_clean["a"] == 3 and rows.n_adversarial.tolist() == [3, 2, 3]


def test_seeds_are_averaged_and_differences_are_paired():
    detection = over_seeds(detection_by_seed([MadeUpRun(0, 0), MadeUpRun(1, 5)]))
    row = detection.query("detector == 'second' and attack == 'a'").iloc[0]
    assert (row.auroc, row.auroc_std) == pytest.approx((17 / 18, np.std([8 / 9, 1], ddof=1)))
    paired = differences(detection).set_index("attack")
    assert paired.difference["a"] == pytest.approx(-1 / 18) and paired.high["a"] <= 0
    assert paired.loc["b", ["difference", "low", "high"]].tolist() == [0, 0, 0]


def test_text_stays_text():
    table = pd.DataFrame({"score": [-1.5], "file": ["=1+1,\n<b>|.png"]})
    assert pd.read_csv(io.StringIO(to_csv(table))).iloc[0].tolist() == [-1.5, "'=1+1,\n<b>|.png"]
    assert to_markdown(table).splitlines()[2] == r"| -1.500  | =1+1, \<b\>\|.png |"


def test_latex_is_escaped_and_whole():
    table = pd.DataFrame({"my_name": ["[a]*&\\input{x}|<>~"] * 40, "auroc": 0.5})
    with pd.option_context("styler.render.max_elements", 10):
        lines = to_latex(table).splitlines()
    assert lines[:3] == [r"\begin{tabular}{lr}", r"\toprule", r"my\_name & auroc \\"]
    text = (
        r"{[}a]{*}\&\textbackslash{}input\{x\}\textbar{}\textless{}\textgreater{}\textasciitilde{}"
    )
    assert lines[4:-2] == [rf"{text} & 0.500 \\"] * 40


def test_markdown_keeps_names_that_look_like_numbers_and_the_head_of_an_empty_table():
    table = pd.DataFrame({"experiment": ["007", "1e3"]})
    assert to_markdown(table).split()[5::3] == ["007", "1e3"]
    assert to_markdown(table[:0]).startswith("| experiment")
