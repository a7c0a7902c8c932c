import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

from relgraph.detectors.built_in import FusedSettings, OnGraphs
from relgraph.detectors.evidence.sets import CLEAN
from relgraph.detectors.protocol import fitting_sets
from relgraph.evaluation.bootstrap import Resampling
from relgraph.evaluation.detection import detection_by_seed, differences, over_seeds
from relgraph.evaluation.formats import to_csv, to_latex, to_markdown
from relgraph.evaluation.overview import by_attack, overview
from relgraph.evaluation.runs import Case, Run
from relgraph.evaluation.verdict import verdict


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

    def __init__(self, seed, shift, b_tries=(40, 10, 30, 20)):
        self.experiment, self.seed = "made-up", seed
        self.attacks = {"a": {"family": "f"}, "b": {"family": "g"}}
        self.correct = np.array([True, True, True, False])
        self.correct_in_calibration = np.arange(20) < 19
        ids = {CLEAN: [40, 10, 30, 20], "a": [10, 30, 40], "b": [40, 30]}
        self.test = {name: {"source_id": np.array(own)} for name, own in ids.items()}
        self.adversarial = {
            name: SimpleNamespace(shards=[SimpleNamespace(header={"tested": tried})])
            for name, tried in (("a", ids[CLEAN]), ("b", b_tries))
        }
        self._shift = shift

    def cases(self):
        for detector, shift in (("first", 0), ("second", self._shift)):
            scores = {
                "calibration": np.r_[np.arange(18.0), 5, 25],
                CLEAN: np.array([1.0, 2, 3, 50]),
            }
            scores |= {"a": np.array([30.0, 30, 2.5]) + shift, "b": np.array([30.0, 20]) + shift}
            yield from (Case(detector, "all", attack, "", scores) for attack in self.attacks)


def first_rows(**options):
    rows = detection_by_seed([MadeUpRun(0, 0, **options)])
    return rows.query("detector == 'first'").set_index("attack")


def test_rates_and_the_worst_case():
    rows = first_rows()
    assert rows.auroc.to_dict() == pytest.approx({"a": 8 / 9, "b": 1, "worst-case": 8 / 9})
    assert rows.auroc_all["b"] == 0.75 and rows.fpr_at_5["b"] == 0.25
    assert rows.tpr_at_5.to_dict() == pytest.approx({"a": 2 / 3, "b": 1 / 2, "worst-case": 1 / 2})
    # Without the mistake that scores 25, the threshold falls to 17.
    assert rows.tpr_at_5_correct.tolist() == pytest.approx([2 / 3, 1, 2 / 3])
    assert rows.tpr_at_1.isna().all() and "need 99 calibration images" in rows.note["a"]
    assert rows.n_clean["a"] == 3 and rows.n_adversarial.tolist() == [3, 2, 3]


def test_evasion_counts_failed_attacks_and_each_image_once():
    rows = first_rows()
    assert rows.evasion.tolist() == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    bounds = rows.loc["a", ["evasion_low", "evasion_high"]].tolist()
    assert bounds == pytest.approx(beta.interval(0.95, 1.5, 2.5), abs=0.005)
    # Images that an attack was never given are no failures of it.
    capped = first_rows(b_tries=(40, 30))
    assert capped.evasion.tolist() == pytest.approx([1 / 3, 1 / 2, 1])
    assert capped.n_attacked.tolist() == [3, 2, 2]


def test_no_evasion_still_has_an_upper_bound():
    row = over_seeds(detection_by_seed([MadeUpRun(0, 100)])).iloc[-1]
    assert (row.evasion, row.evasion_low) == (0, 0) and 0.4 < row.evasion_high < 0.6


def test_the_overview_ranks_by_evasion_and_its_verdict_says_it_in_words():
    detection = over_seeds(detection_by_seed([MadeUpRun(0, 6)]))
    keys = {"experiment": "made-up", "detector": "second"}
    alarms = pd.DataFrame(
        [keys | {"clean_correct": 0.9, "blur": 0.8, "blur_correct": 0.1, "noise_correct": 0.3}]
    )
    aware = pd.DataFrame(
        keys | {"attack": "x", "eps": [0.1, 0.3, 1], "adaptive_success": [0.2, 0.6, 1]}
    )
    proven = pd.DataFrame([keys | {"eps": 0.1, "certified": 0.7}])
    table = overview(detection, alarms, aware.assign(attacker="file", norm="linf"), proven)
    assert "For 70% of images, it is proven that no attack within ε = 0.1" in verdict(table)
    assert table.detector.tolist() == ["second", "first"] and table.worst_attack.iloc[0] == "a"
    for words in ("is second", "get 33% of images", "noise, it flags 30%", "60% past, at ε = 0.3"):
        assert words in verdict(table)
    assert list(by_attack(detection, "auroc")) == [*keys, "a", "b", "worst-case"]


def test_a_whole_family_is_left_out_of_fitting():
    fits = fitting_sets({"pgd": "gradient", "cw": "gradient", "patch": "patch"}, OnGraphs())
    seen = {use: fit.attacks for fit in fits for use in fit.uses}
    assert seen["other-families", "pgd"] == ["patch"] and seen["others", "pgd"] == ["cw", "patch"]
    assert seen["other-families", "patch"] == ["cw", "pgd"]
    alone = fitting_sets({"pgd": "gradient", "cw": "gradient"}, OnGraphs())
    assert "other-families" not in [kind for fit in alone for kind, _ in fit.uses]


@pytest.mark.parametrize("source", ["both", "drawn", "named"])
def test_drawn_threats_of_the_tested_family_are_left_out_too(source):
    fits = fitting_sets({"pgd": "gradient", "patch": "patch"}, FusedSettings(learns_from=source))
    seen = {use: set(fit.attacks) for fit in fits for use in fit.uses}
    left_out = {"drawn": {"drawn/gradient"}, "named": {"pgd"}, "both": {"drawn/gradient", "pgd"}}
    assert seen["all", "pgd"] - seen["other-families", "pgd"] == left_out[source]
    assert seen.get(("same", "pgd")) == (None if source == "drawn" else {"pgd"})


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
