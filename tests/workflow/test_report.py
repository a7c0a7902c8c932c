import base64
import io
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import wasserstein_distance

from relgraph.evaluation.formats import to_latex
from relgraph.evaluation.summaries import wasserstein
from relgraph.report.latex import latex_table


def test_the_page_is_self_contained_and_its_figures_also_come_as_pdf(finished):
    results = finished.folder / "results"
    page = (results / "report.html").read_text()
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    figures = [
        Image.open(io.BytesIO(base64.b64decode(data)))
        for data in re.findall(r'base64,([^"]*)', page)
    ]
    assert all(np.asarray(figure.convert("L")).std() > 5 for figure in figures)
    names = {"auroc-all", "roc", "scores", "examples", "degree-shifts", "adaptive"}
    names |= {"evasion-all", "missed", "false-alarms"}
    assert {path.name for path in (results / "figures").iterdir()} == {
        f"small-{n}.pdf" for n in names
    }
    assert len(figures) == len(names) and "|S| = " in page
    assert r"\toprule" in (results / "tables/detection.tex").read_text()


def test_it_opens_with_a_verdict_and_has_no_raw_column_names(finished):
    page = (finished.folder / "results/report.html").read_text()
    best = pd.read_csv(finished.folder / "results/tables/overview.csv").iloc[0]
    opening = re.search("<p.*?>(.*?)</p>", page)[1]
    assert f"{best.detector} get {best.evasion:.0%} of images past it" in opening
    assert not [title for title in re.findall("<th>(.*?)</th>", page) if "_" in title]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_every_table_compiles_and_the_grids_fit_a_page(finished, tmp_path):
    tables = {path.stem: path.read_text() for path in finished.folder.glob("results/tables/*.tex")}
    tables["hostile"] = to_latex(pd.DataFrame({"a_b|<": [r"[5%] & \input{x} #$^~*", "3×3, 1–2"]}))
    assert r"detector & pgd \\" in tables["evasion"]
    attacks = {f"low-frequency-{n}_255": 0.123 for n in range(15)} | {"cw": 1.0}
    wide = pd.DataFrame({"experiment": "x", "detector": ["fused-nograph", "lid"]} | attacks)
    tables["wide"] = latex_table("evasion", wide)
    assert tables["wide"].count("& 12 ") == 30
    for names in (tables, ("evasion", "auroc", "wide")):
        body = "\n\n".join(tables[name] for name in names)
        opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        (tmp_path / "paper.tex").write_text(rf"{opening}{body}\end{{document}}")
        command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"]
        done = subprocess.run(
            command, cwd=tmp_path, input="", capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_draws_the_page(finished, tmp_path):
    command = [
        *("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        *(f"--screenshot={tmp_path / 'page.png'}", "--window-size=1200,3500", "--dump-dom"),
        (finished.folder / "results/report.html").as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    assert {"At a glance", "ROC curves", "Attack strength"} <= set(
        re.findall("<h3>(.*?)</h3>", shown)
    )
    red, _, blue = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), int).T
    assert np.mean(blue - red > 40) > 0.01 and np.mean(red - blue > 40) > 0.001


def test_snakemakes_own_report(project):
    project.run("--report", "snakemake.html")
    assert "detection.csv" in (project.folder / "snakemake.html").read_text()


def test_attack_strength_is_scipys_distance():
    first, second = np.random.default_rng(0).integers(-9, 9, (2, 50, 4))
    expected = [wasserstein_distance(a, b) for a, b in zip(first.T, second.T, strict=True)]
    np.testing.assert_allclose(wasserstein(first, second), expected)


def test_latex_keeps_text_as_text():
    lines = to_latex(pd.DataFrame({"a_b": [r"5% & \input{x}"], "c": [0.5]})).splitlines()
    assert lines[2] == r"a\_b & c \\"
    assert lines[4] == r"5\% \& \textbackslash{}input\{x\} & 0.500 \\"
