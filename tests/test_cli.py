import csv
import io
import json
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

from relgraph import cli
from relgraph.config import parse_config
from relgraph.guard.explanation import gallery
from tests.browser import evaluate, needs_chromium
from tests.stages import digit_folder, digit_guard, digit_model
from tests.workflow.project import NETS

MODEL = ["--factory", "nets.py:build", "--weights", "best.pt"]


@pytest.fixture
def relgraph(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with a guard and its model. Gives the code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    digit_guard().save("guard.safetensors")
    torch.save(digit_model()[0].state_dict(), "best.pt")
    (tmp_path / "nets.py").write_text(
        NETS.replace("from widths import HIDDEN", "HIDDEN = 48\nprint('hello')")
    )

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["relgraph", *arguments])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def pixels():
    """Clean images: three that pass, and then one that is flagged."""
    images = (digit_model()[1][700:, 0] * 255).round().byte().numpy()
    return images[digit_guard().scan(images[:, None]).score.argsort().to_numpy()[[0, 1, 2, -1]]]


def test_exit_codes_tell_clean_flagged_and_failed_apart(relgraph, pixels, tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(pixels[0]).save("in/a.PNG")
    assert relgraph("scan", "guard.safetensors", "in", *MODEL)[0] == 0
    Image.fromarray(pixels[3]).save("in/c.png")
    assert relgraph("scan", "guard.safetensors", "in", *MODEL)[0] == 1
    (tmp_path / "in/b.jpg").write_text("broken")
    Image.fromarray(pixels[1]).save("=1+1.png")
    code, printed, _ = relgraph("scan", "guard.safetensors", "in", "gone.png", "=1+1.png", *MODEL)
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert code == 3 and [(row["file"], row["status"], row["flagged"]) for row in rows] == [
        ("in/a.PNG", "clean", "False"),
        ("in/b.jpg", "failed", ""),
        ("in/c.png", "flagged", "True"),
        ("gone.png", "failed", ""),
        ("'=1+1.png", "clean", "False"),
    ]
    assert "cannot read" in rows[1]["error"]
    for arguments in (
        ["best.pt", "in", *MODEL],
        ["guard.safetensors", "in"],
        ["guard.safetensors", "in", "-o", "best.pt"],
    ):
        code, _, errors = relgraph("scan", *arguments)
        assert code == 2 and errors.startswith("Error: ") and "Traceback" not in errors


def test_arrays_in_any_layout_and_one_bad_row(relgraph, pixels, tmp_path):
    spoilt = pixels[..., None] / 255
    spoilt[1, 0, 0] = np.nan
    (
        np.save("bytes.npy", pixels),
        np.save("one.npy", pixels[2]),
        np.save("wide.npy", np.zeros((2, 9, 9))),
    )
    np.savez_compressed("floats.npz", x=spoilt, y=np.arange(4))
    np.save("objects.npy", np.array([{}], object))
    files = ["bytes.npy", "floats.npz", "one.npy", "wide.npy", "objects.npy"]
    assert relgraph("scan", "guard.safetensors", *files, "-o", "out.jsonl", *MODEL)[0] == 3
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["index"] for row in rows] == [0, 1, 2, 3, 0, 1, 2, 3, 0, None, None]
    assert [i for i, row in enumerate(rows) if row["status"] == "failed"] == [5, 9, 10]
    expected = digit_guard().scan(pixels[[0, 1, 2, 3, 0, 2, 3, 2], None]).score
    np.testing.assert_allclose(
        [row["score"] for row in rows if row["error"] is None], expected, atol=2e-3
    )


def test_an_image_is_scanned_under_any_name_and_the_rest_is_counted(relgraph, pixels, tmp_path):
    (tmp_path / "in/.cache").mkdir(parents=True)
    for name, index in {"a.png": 0, "upload-17": 3, "b.bin": 1, ".hidden.png": 2}.items():
        Image.fromarray(pixels[index]).save(f"in/{name}", "PNG")
    for name in ("notes.txt", "README", "._a.png"):
        (tmp_path / "in" / name).write_text("no image")
    np.savez("in/both.npz", x=pixels[:1], x_train=pixels)
    code, printed, errors = relgraph("scan", "guard.safetensors", "in", *MODEL)
    statuses = {row["file"][3:]: row["status"] for row in csv.DictReader(io.StringIO(printed))}
    assert code == 1 and statuses.pop("upload-17") == "flagged"
    assert statuses == dict.fromkeys([".hidden.png", "a.png", "b.bin", "both.npz"], "clean")
    assert "5 passed over" in errors and "in/.cache" in errors and "`x_train` in" in errors
    Image.fromarray(pixels[0]).save("in/old", "PCX")
    (tmp_path / "in/phone").write_bytes(b"\0\0\0\x18ftypheic" + bytes(50))
    code, _, errors = relgraph("scan", "guard.safetensors", "in", *MODEL)
    assert code == 3 and "2 failed" in errors


def test_explain_draws_and_exports(relgraph, pixels):
    Image.fromarray(pixels[3]).save("odd.png")
    code, printed, _ = relgraph(
        "explain", "guard.safetensors", "odd.png", "--graphml", "odd.graphml", *MODEL
    )
    assert code == 0 and printed.startswith("Flagged") and "The main reason" in printed
    assert np.asarray(Image.open("explanation.png")).std() > 10
    graphs = digit_guard().extractor.graphs(pixels[3:, None])
    exported = nx.read_graphml("odd.graphml", int)
    matrix = nx.to_scipy_sparse_array(exported, range(graphs.layout.n_nodes), weight="relevance")
    assert matrix.nnz == len(graphs.edges(0)[0])
    np.testing.assert_allclose(matrix.toarray(), graphs.to_scipy(0).toarray(), rtol=1e-5)


def test_fit_and_evaluate_need_no_config(relgraph, tmp_path):
    digit_folder(tmp_path / "photos", slice(250))
    fit = "fit", "photos", *MODEL, "--witness", "none", "--eps", "40/255", "--fpr", "0.1"
    assert "is no guard" in relgraph(*fit, "-o", "best.pt")[2]
    code, printed, _ = relgraph(*fit, "--std", "1", "--transform", "[{kind: resize, size: 8}]")
    assert code == 0 and "Accuracy" in printed
    _, images, labels = digit_model()
    noisy = (images[700:] + 0.4 * torch.randn_like(images[700:])).clamp(0, 1)
    digit_folder(tmp_path / "new", slice(700, None))
    digit_folder(tmp_path / "=noisy", slice(700, None), images=noisy)
    np.savez("new.npz", x=images[700:], y=labels[700:])
    np.save("noisy.npy", (255 * noisy).round().byte())
    tables = []
    for clean, copies in (("new", "=noisy"), ("new.npz", "noisy.npy")):
        given = "--attacked", copies, "--attack", "{method: fgsm, eps: 0.2}", "-o", "out.csv"
        assert relgraph("evaluate", "guard.safetensors", clean, *given, *MODEL)[0] == 0
        tables.append(pd.read_csv("out.csv"))
    assert tables[0].attack.tolist() == ["'=noisy", "fgsm"] and tables[0].n_adversarial.min() > 20
    assert tables[0].evasion.tolist() == tables[1].evasion.tolist()


@needs_chromium
def test_a_scan_takes_a_rate_and_shows_what_it_flags(relgraph, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_SHOWN", 20)
    digit_folder(tmp_path / "<i>in", slice(700, 900))
    (tmp_path / "<i>in/broken.png").write_text("no")
    options = "--fpr", "0.4", "--report", "report.html", "-o", "out.csv"
    assert relgraph("scan", "guard.safetensors", "<i>in", *options, *MODEL)[0] == 3
    flagged = pd.read_csv("out.csv").query("status == 'flagged'")
    found = evaluate(
        tmp_path / "report.html",
        "return [[...document.images].map(i => i.naturalWidth && i.alt), document.body.innerText]",
    )
    assert 50 < len(flagged) < 110 and found[0] == flagged.nlargest(20, "score").file.tolist()
    assert f"{len(flagged)} of 201" in found[1] and "<i>in/broken.png" in found[1]


def test_init_writes_a_valid_config_and_overwrites_nothing(relgraph, tmp_path):
    (tmp_path / "my: #images").mkdir()
    assert relgraph("init", "--data", "my: #images", *MODEL)[0] == 0
    experiment = parse_config(yaml.safe_load((tmp_path / "config.yaml").read_text())).experiments[0]
    assert (experiment.dataset.path.name, experiment.model.weights.name) == (
        "my: #images",
        "best.pt",
    )
    assert relgraph("init")[0] == 2
    assert (
        relgraph("init", "-o", "other.yaml")[0]
        == relgraph("init", "--timm", "resnet18", "-o", "third.yaml")[0]
        == 0
    )


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "relgraph", "scan", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Exit codes" in done.stdout
    assert not {"torch", "numpy", "snakemake"} & set(done.stderr.split())
