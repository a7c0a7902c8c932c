"""What a service does with a fitted guard: retune it, measure it and watch its traffic."""

import itertools
import logging
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import beta
from torch import nn
from torch.utils.data import DataLoader

from relgraph import Guard, RelgraphError
from relgraph.attacks.checked import run_attack
from relgraph.attacks.methods.gradient import Bim
from relgraph.detectors import measuring
from relgraph.detectors.fused.reading import Reading
from relgraph.guard.drift import drift_of
from relgraph.guard.records import Judged
from tests.stages import digit_folder, digit_guard, digit_model, quick_guard

MODEL, IMAGES, LABELS = digit_model()
FRESH, TRUTH = IMAGES[700:], LABELS[700:]


@pytest.fixture
def guard():
    return replace(digit_guard())


@pytest.fixture(scope="module")
def attacked():
    return run_attack(Bim(eps=0.12), MODEL, FRESH, TRUTH, levels=255)


def test_a_flagged_image_gets_a_reason_and_its_likeliest_class(guard, attacked):
    verdicts = guard.scan(attacked.images[attacked.success]).assign(
        label=TRUTH[attacked.success].numpy()
    )
    flagged, passed = verdicts[verdicts.flagged], guard.scan(FRESH).query("not flagged")
    assert (flagged.suggested == flagged.label).mean() > 0.8
    assert set(flagged.reason) <= set(guard.summary.evidence)
    assert passed.suggested.equals(passed.prediction) and set(passed.reason) == {""}


def test_blank_and_foreign_images_are_called_so(guard):
    board = (torch.arange(8)[:, None] + torch.arange(8)) % 2.0
    odd = torch.stack([0 * board, 0 * board + 1, 0 * board + 0.5, board])[:, None]
    assert set(guard.scan(odd).reason) == {"unlike any fitted image"}


def test_contributions_are_shapley_values(guard, attacked):
    image, fitted = attacked.images[attacked.success][:1], guard.detector
    measured = measuring.measure(fitted.detector, fitted.prepared, guard.extractor(image))
    reading = Reading.of(measured.features, fitted.state)
    own = reading.columns

    def score(kinds):
        mixed = own.where(
            torch.tensor([k in kinds for k in reading.kinds]), reading.fitted["usual"]
        )
        return float(reading.score(mixed))

    orders = list(itertools.permutations(guard.summary.evidence))
    expected = {
        kind: np.mean([score(o[: o.index(kind) + 1]) - score(o[: o.index(kind)]) for o in orders])
        for kind in orders[0]
    }
    assert guard.explain(image).contributions == pytest.approx(expected, abs=1e-4)
    assert score(orders[0]) == pytest.approx(guard.scan(image).score[0], abs=1e-4)


def test_the_module_gives_logits_and_verdicts_for_the_passes_of_a_scan(guard):
    module, counts = guard.module().train(), []
    with MODEL.register_forward_hook(lambda _, inputs, logits: counts.append(len(logits))):
        verdicts, n_passes = guard.scan(FRESH), sum(counts)
        with torch.inference_mode():
            found = module(FRESH)
    assert sum(counts) == 2 * n_passes and not MODEL.training
    torch.testing.assert_close(found.logits, MODEL(FRESH))
    for name in ("flagged", "p_value", "score", "suggested"):
        assert getattr(found, name).tolist() == verdicts[name].tolist()


def test_the_rate_is_reset_from_the_stored_scores(guard, tmp_path):
    n_calibration, n_held_back = len(guard.detector.calibration), len(guard.held_back.clean)
    guard.save(tmp_path / "guard")
    for each in (guard, Guard.load(tmp_path / "guard", MODEL)):
        each.calibrate(fpr=0.3)
        assert 0.2 < each.scan(FRESH).flagged.mean() < 0.4
        each.calibrate(fpr=0.005)  # for which it borrows held-back images
        assert len(each.detector.calibration) == 199
        assert each.summary.false_alarms_by_class.n_clean.sum() == n_calibration + n_held_back - 199
        with pytest.raises(RelgraphError, match="at least 999"):
            each.calibrate(fpr=0.001)
        assert each.fpr == 0.005 and len(each.calibration.images) == 199
    guard.calibrate(DataLoader([(image, "its name") for image in FRESH[:50]], 8), 0.1)
    with pytest.raises(RelgraphError, match="not 50"):  # the held-back ones are of other traffic
        guard.calibrate(fpr=0.01)


def test_the_rate_may_be_among_correct_predictions(guard, tmp_path):
    is_correct = (MODEL(FRESH).argmax(1) == TRUTH).numpy()
    guard.calibrate(FRESH, 0.1, labels=TRUTH)
    guard.save(tmp_path / "guard")
    loaded = Guard.load(tmp_path / "guard", MODEL)
    assert loaded.scan(FRESH).flagged[is_correct].sum() == (is_correct.sum() + 1) // 10 - 1
    loaded.calibrate(among="all")
    assert loaded.scan(FRESH).flagged.sum() == (len(FRESH) + 1) // 10 - 1
    assert loaded.threshold > guard.threshold
    with pytest.raises(RelgraphError, match="needs labels"):
        guard.calibrate(FRESH)


def test_evaluating_own_copies_counts_as_by_hand(guard, attacked, tmp_path):
    clean, copies = guard.scan(FRESH), guard.scan(attacked.images)
    is_correct = clean.prediction == TRUTH.numpy()
    count = (is_correct & (copies.prediction != TRUTH.numpy()) & ~copies.flagged).sum()
    total = is_correct.sum()
    summary = guard.evaluate(FRESH, TRUTH, {"mine": attacked.images})
    row = summary.threats.iloc[0]
    assert (summary.accuracy, summary.false_alarms) == (is_correct.mean(), clean.flagged.mean())
    assert (row.evasion, row.n_adversarial) == (count / total, attacked.success.sum()) and count
    assert row.evasion_high == pytest.approx(beta.ppf(0.975, count + 1, total - count))
    folders = [digit_folder(tmp_path / "clean", slice(700, None))]
    folders.append(digit_folder(tmp_path / "copies", slice(700, None), [""] * 10, attacked.images))
    assert guard.evaluate(folders[0], None, {"mine": folders[1]}).evasion == row.evasion
    fooling = attacked.images[attacked.success], TRUTH[attacked.success]
    assert guard.evaluate(FRESH, TRUTH, {"mine": fooling}).evasion == count / len(fooling[1])
    with pytest.raises(RelgraphError, match="cannot be matched to the 397 images"):
        guard.evaluate(FRESH, TRUTH, {"mine": fooling[0]})


def test_evaluating_runs_any_attack(guard, attacked):
    attacks = [{"method": "bim", "eps": 0.12}, {"method": "mimic", "eps": 0.2, "max_images": 50}]
    attacks += [{"method": "transfer", "eps": 0.25, "model": nn.Sequential(MODEL)}]
    attacks += [{"method": "torchattacks:FGSM", "eps": 0.2}, {"mine": attacked.images}]
    threats = guard.evaluate(FRESH, TRUTH, attacks, progress=False).threats.set_index("attack")
    assert threats.evasion["bim"] == pytest.approx(threats.evasion["mine"], abs=0.02)
    assert threats.n_adversarial.min() > 20 and 40 < threats.n_tried["mimic"] <= 50
    assert guard.evaluate(FRESH).threats.empty


def test_a_summary_counts_what_was_tried_and_ranks_no_class_on_few_images(guard):
    threats, n_clean = guard.summary.threats, len(guard.held_back.clean)
    assert 0.8 * n_clean < threats.n_tried.sum() <= n_clean
    np.testing.assert_allclose(
        threats.evasion * threats.n_tried, (1 - threats.caught) * threats.n_adversarial
    )
    guard.calibrate(fpr=0.5)
    assert "classes with the most" in str(guard.summary)
    few = guard.evaluate(FRESH[TRUTH < 8][:20], TRUTH[TRUTH < 8][:20])
    assert "classes with the most" not in str(few) and {8, 9} <= set(few.missing_classes)


def test_drift_is_found_in_other_traffic_alone(guard, attacked):
    usual = guard.scan(FRESH)
    assert not guard.drift(usual).drifted and not guard.drift(FRESH).drifted
    assert not guard.drift([usual, *[usual[usual.flagged]] * 50, guard.scan([b""] * 99)]).drifted
    assert guard.drift(attacked.images).drifted
    assert guard.drift(usual[usual.prediction < 3]).p_values["classes"] < 1e-3


def test_drift_keeps_its_rate_of_false_warnings():
    rng = np.random.default_rng(0)

    def warns():
        scores, classes = rng.normal(size=90), rng.integers(5, size=90)
        recent = pd.DataFrame({"score": scores[40:], "prediction": classes[40:]})
        return drift_of(recent, Judged(scores[:40], classes[:40], classes[:40]), 1.6, 0.2).drifted

    assert 0.03 < np.mean([warns() for _ in range(150)]) <= 0.2


def test_a_quiet_fit_prints_nothing_and_logs(caplog, capsys):
    with caplog.at_level(logging.INFO, "relgraph"):
        guard = quick_guard()
    assert tuple(capsys.readouterr()) == ("", "") and str(guard.summary) in caplog.text
    assert not math.isnan(guard.summary.evasion)
