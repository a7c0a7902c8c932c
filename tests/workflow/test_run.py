import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr

import relgraph
from relgraph.attacks.store import open_adversarial_set
from relgraph.models.store import load_model
from relgraph.views.store import read_key
from tests.workflow.project import ROOT, Project


def test_the_run_ends_with_its_table_and_where_things_are(finished):
    assert "| wsr2" in finished.printed and "results/small/" in finished.printed
    words = " ".join(finished.printed.split())
    assert "evasion (95%)" in words and "| adaptive" in words and "Finished jobid" not in words
    assert "relgraph scan results/small/guard.safetensors FOLDER --factory nets.py:build" in words
    assert 0 < words.count(" left. ") < 8
    detection = pd.read_csv(finished.folder / "results/tables/detection.csv")
    assert list(detection.columns[:13]) == [
        *("experiment", "detector", "fitted_on", "attack", "auroc", "auroc_low", "auroc_high"),
        *("auroc_all", "tpr_at_1", "tpr_at_5", "fpr_at_5", "n_clean", "n_adversarial"),
    ]
    assert (detection.auroc_low <= detection.auroc).all()
    assert (detection.auroc <= detection.auroc_high).all()
    assert detection.groupby("detector").auroc.min().to_dict()["Roughness"] > 0.7


def test_the_tables_follow_from_the_scores(finished):
    from sklearn.metrics import roc_auc_score

    scores = pd.read_csv(finished.folder / "results/small/scores.csv")
    scores = scores[(scores.detector == "wsr2") & scores.set.isin(["clean", "pgd"])]
    detection = pd.read_csv(finished.folder / "results/tables/detection.csv")
    row = detection[(detection.detector == "wsr2") & (detection.fitted_on == "all")].iloc[0]
    scores = scores[scores.fitted_on == "all"]
    attacked, correct = scores.set == "pgd", scores.label == scores.prediction
    counted = scores[attacked | correct]
    assert np.isclose(row.auroc, roc_auc_score(counted.set == "pgd", counted.score))
    assert np.isclose(row.auroc_all, roc_auc_score(attacked, scores.score))
    assert np.isclose(row.tpr_at_5, (scores.p_value[attacked] <= 0.05).mean())
    assert np.isclose(row.fpr_at_5, (scores.p_value[~attacked] <= 0.05).mean())
    assert set(scores.source_id[attacked]) <= set(scores.source_id[~attacked & correct])


def test_the_false_alarms_follow_from_the_scores(finished):
    scores = pd.read_csv(finished.folder / "results/small/scores.csv").query("fitted_on == 'all'")
    table = pd.read_csv(finished.folder / "results/tables/false-alarms.csv")
    assert table.detector.tolist() == ["wsr2", "fused", "Roughness"]
    for row in table.itertuples():
        rows = dict(list(scores[scores.detector == row.detector].groupby("set")))
        clean = rows["clean"]
        rows["mistakes"] = clean[clean.label != clean.prediction]
        for name in ("clean", "mistakes", "noise", "jpeg"):
            assert getattr(row, name) == pytest.approx((rows[name].p_value <= 0.05).mean())
        for name in ("clean", "noise", "jpeg"):
            correct = rows[name].query("label == prediction")
            assert getattr(row, f"{name}_correct") == pytest.approx(
                (correct.p_value <= 0.05).mean()
            )
        assert row.clean_low <= row.clean <= row.clean_high < 0.2
        assert rows["noise"].source_id.tolist() == clean.source_id.tolist()
    # Noise makes an image rougher, and so is scored as another image.
    assert row.noise != row.clean


def test_a_store_holds_what_the_extractor_gives(finished):
    folder = finished.folder / "results/small"
    stored = relgraph.open_graphs(folder / "graphs/pgd")
    attacked = open_adversarial_set(sorted((folder / "attacks/pgd").glob("*.zip")))
    assert len(attacked.shards) == 2
    model = load_model(folder / "model.safetensors", factory=f"{finished.folder}/nets.py:build")
    fresh = relgraph.GraphExtractor(model, "all")(torch.from_numpy(attacked.read("image")))
    assert np.mean(stored.degree == fresh.degree) > 0.999
    np.testing.assert_allclose(stored.outer_edges, fresh.outer_edges, atol=1e-4)
    np.testing.assert_allclose(stored[-1].importance, fresh[-1].importance, rtol=1e-4)
    for found, expected in zip(stored.edges(-1), fresh.edges(-1), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    for name in ("source_id", "label", "prediction"):
        np.testing.assert_array_equal(getattr(stored, name), attacked.read(name))
    for shard in (*stored.table.shards, *attacked.shards):
        assert {"format_version", "parameters", "seed", "libraries"} <= shard.header.keys()


def test_an_attack_that_fools_nothing_and_an_undefined_detector_get_notes(project):
    before = project.tables()
    feeble = {"name": "feeble", "method": "fgsm", "eps": "1e-9", "max_images": 50}
    feeble["quantize"] = False
    project.experiment["attacks"][1]["against"] = "lid"
    project.experiment["attacks"].append(feeble)
    project.experiment["detectors"] = ["wsr2", "stability", {"method": "lid", "neighbours": 5000}]
    project.run()
    detection = pd.read_csv(project.folder / "results/tables/detection.csv")
    detection = detection.set_index(["detector", "fitted_on", "attack"]).sort_index()
    assert detection.loc["lid"].auroc.isna().all()
    assert detection.loc["lid"].note.str.contains("undefined: .* reference images").all()
    assert "fooled no test image" in detection.note["wsr2", "all", "feeble"]
    assert "no image of the fit part was fooled" in detection.note["wsr2", "others", "pgd"]
    assert detection.auroc["wsr2", "same", "pgd"] > 0.5
    assert detection.evasion["wsr2", "all", "feeble"] == 0
    page = (project.folder / "results/report.html").read_text()
    assert "fused" not in page.split("base64")[0] and "Roughness" not in page
    assert not (project.folder / "results/small/detectors/fused").is_symlink()

    assert "undefined" in pd.read_csv(project.folder / "results/tables/adaptive.csv").note[0]

    # Going back publishes the old tables again, without any work.
    original = Project(project.folder)
    assert not original.pending()
    original.run()
    assert original.tables() == before


def test_the_adaptive_attack_beats_the_unaware_one_on_a_plugin(finished):
    (row,) = pd.read_csv(finished.folder / "results/tables/adaptive.csv").itertuples()
    assert (
        row.n_images > 30
        and row.unaware_success + 0.1 < row.adaptive_success <= row.adaptive_fooled
    )


def test_the_guard_scores_as_the_benchmark_did_under_a_key_of_its_own(finished):
    folder = finished.folder / "results/small"
    model = load_model(folder / "model.safetensors", factory=f"{finished.folder}/nets.py:build")
    guard = relgraph.Guard.load(folder / "guard.safetensors", model.network)
    scores = pd.read_csv(folder / "scores.csv").query("detector == 'fused' and fitted_on == 'all'")
    scores = scores[scores.set == "clean"]
    images = np.load(finished.folder / "digits.npz")["x"][scores.source_id, None]
    assert 0.75 < spearmanr(guard.scan(images).score, scores.score).statistic < 0.99999
    assert guard.summary.false_alarms == (scores.p_value <= 0.05).mean()

    (key,) = finished.folder.glob("results/store/keys/*/key.safetensors")
    guard.extractor = replace(guard.extractor, key=read_key(key))
    np.testing.assert_allclose(guard.scan(images).score, scores.score, atol=0.02)


def test_a_bad_config_stops_before_any_job(tmp_path):
    project = Project(tmp_path)
    project.experiment["detectors"] = ["lr-degre"]
    printed = project.run(succeeds=False)
    assert "experiments[0].detectors[0]" in printed and "Did you mean 'lr-degree'?" in printed
    assert "Traceback" not in printed and not (tmp_path / "results").exists()


def test_a_job_that_was_given_a_gpu_and_finds_none_says_so(tmp_path):
    project = Project(tmp_path)
    project.config["device"], project.environment["CUDA_VISIBLE_DEVICES"] = "cuda", ""
    assert "was given a GPU, but torch" in project.run(succeeds=False)


def test_snakemakes_lint_is_clean(tmp_path):
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--lint",
        "-s",
        ROOT / "Snakefile",
        "-d",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
