"""Published results are whole and fresh, and only what nothing uses is cleaned away."""

import shutil
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import relgraph
from relgraph.commands.scanning import scan_paths
from tests.workflow.project import Project


def clean(project, *options):
    command = [sys.executable, "-m", "relgraph", "clean", *options]
    done = subprocess.run(
        command, cwd=project.folder, input="", capture_output=True, text=True, check=False
    )
    return done.stdout + done.stderr


def stored(project):
    return set(project.folder.glob("results/store/*/*"))


def test_deleted_links_and_damaged_tables_come_back(project):
    results, before = project.folder / "results", project.tables()
    scores = (results / "small/scores.csv").read_text()
    shutil.rmtree(results / "small"), (results / "figures").unlink()
    assert not project.pending()
    project.run()
    assert (results / "small/guard.safetensors").exists() and list(results.glob("figures/*.pdf"))

    (results / "small/scores.csv").write_text(scores.replace("0.", "1.", 1))
    (figure := next(results.glob("figures/*.pdf"))).unlink()
    assert project.pending() == {"make_tables": 1}
    project.run()
    assert (results / "small/scores.csv").read_text() == scores and figure.exists()
    assert project.tables() == before and "Nothing to be done" in project.run()


def test_keys_are_their_owners_alone(finished):
    files = [
        *finished.folder.glob("results/store/guards/*/*"),
        *finished.folder.glob("results/store/keys/*/*"),
    ]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]


def test_a_second_config_leaves_the_first_ones_results_and_cleaning_spares_both(project):
    before, (first,) = stored(project), project.folder.glob("results/by-config/*")
    detection = project.tables()["detection"]
    other = Project(project.folder, "other.yaml")
    other.experiment |= {"attacks": other.experiment["attacks"][:1], "detectors": ["margin"]}
    assert "results/by-config/other-" in other.run()
    assert "margin" in other.tables()["detection"]
    assert (first / "tables/detection.csv").read_text() == detection
    assert (first / "small/detectors/fused").exists() and list(first.glob("figures/*.pdf"))
    assert "Everything in results/store is in use" in clean(project, "--yes")

    # An edit replaces a config's results. A run that fails keeps its work, and the old results.
    other.experiment["detectors"] = ["wsr2"]
    other.run()
    superseded = stored(project)
    other.experiment["detectors"] = ["lid"]
    other.run("--until", "fit_detector")
    unfinished = stored(project) - superseded
    shown = clean(project)
    assert "in 4 unused artifacts" in shown and "Nothing was removed" in shown
    assert "Removed" not in clean(project, "--yes", "--dry-run")
    assert stored(project) == superseded | unfinished
    assert "Removed 4 artifacts" in clean(project, "--yes")
    assert stored(project) >= before | unfinished and len(unfinished) == 1
    assert not project.pending()

    shutil.rmtree(first)
    clean(project, "--yes")
    assert not list(project.folder.glob("results/store/views/*"))
    other.experiment["detectors"] = ["wsr2"]
    assert not other.pending()


def test_cleaning_refuses_where_it_cannot_know(project):
    before = stored(project)
    command = project.command("--forcerun", "make_tables")
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "making the tables" in line)
        assert "a run is going on" in clean(project, "--yes")
        run.communicate()
    shutil.rmtree(project.folder / "results/by-config")
    assert "does not say what is in use" in clean(project, "--yes")
    assert stored(project) == before


def test_a_small_run_on_another_scale_gives_a_true_guard(tmp_path):
    project = Project(tmp_path)
    digits = dict(np.load(tmp_path / "digits.npz"))
    levels = (digits["x"] * 16).astype(np.uint8)
    np.savez(tmp_path / "levels.npz", x=levels, y=digits["y"])
    project.config["shard_size"] = 2000
    project.experiment["dataset"] = {"path": "levels.npz", "white": 16, "max_held_out": 100}
    project.experiment["attacks"][1] |= {"against": "margin", "fpr": 0.001}
    project.experiment["detectors"] = ["margin"]
    project.run()

    (row,) = pd.read_csv(tmp_path / "results/tables/adaptive.csv").itertuples()
    assert np.isnan(row.adaptive_success) and "999 calibration images" in row.note
    assert pd.read_csv(tmp_path / "results/tables/false-alarms.csv").clean_high.isna().all()

    folder = tmp_path / "results/small"
    model = relgraph.load_model(folder / "model.safetensors", factory=f"{tmp_path}/nets.py:build")
    guard = relgraph.Guard.load(folder / "guard.safetensors", model)
    expected = guard.scan(digits["x"][:, None])
    assert guard.threshold < np.inf and 0 < expected.flagged.mean() < 0.3
    assert guard.scan(levels[:, None]).equals(expected)
    np.save(tmp_path / "floats.npy", levels / 1.0), np.save(tmp_path / "unit.npy", digits["x"])
    Image.fromarray(levels[0]).save(tmp_path / "first.png")
    for name in ("levels.npz", "floats.npy", "unit.npy", "first.png"):
        scores = [row["score"] for row, _ in scan_paths(guard, [tmp_path / name], [])]
        np.testing.assert_allclose(scores, expected.score[: len(scores)], atol=1e-4)
    with pytest.raises(relgraph.RelgraphError, match="brighter than the guard's `white`, 16"):
        guard.scan(levels[:, None] * 15)
