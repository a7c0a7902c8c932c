"""The docs' examples run, and their links lead somewhere."""

import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from relgraph.config import Config, parse_config
from relgraph.graphs.relevance.table import RULES
from relgraph.pipeline.planning.plan import Plan
from tests.pipeline.in_process import run_in_this_process
from tests.stages import digit_model
from tests.workflow.project import ROOT, Project

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "config/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def write_files(page, folder):
    """A block that starts with a file's name is that file."""
    for code in blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)\n", code):
            (folder / name[1]).write_text(code)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if "```python" in p.read_text() or "```yaml" in p.read_text()],
    ids=lambda page: page.name,
)
@mock.patch.dict(RULES)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(page, tmp_path)
    model, images, labels = digit_model()
    given = {
        "model": model,
        "images": images[:300],
        "labels": labels[:300],
        "new_images": images[300:400],
    }
    for code in blocks(page, "python"):
        exec(code, namespace := given | {"__name__": "example"})
        if "verdicts" in namespace:
            assert len(namespace["verdicts"]) == 100
    (tmp_path / "photos").mkdir()
    torch.save({}, "best.pt"), np.savez("patch.npz"), np.savez("transfer.npz")
    for text in blocks(page, "yaml"):
        assert parse_config(yaml.safe_load(text)).experiments


def test_the_plugins_of_the_how_to_pages_run(tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).folder)
    experiments = []
    for page in (ROOT / "docs/new-attack.md", ROOT / "docs/new-detector.md"):
        write_files(page, tmp_path)
        experiments += yaml.safe_load(blocks(page, "yaml")[0])["experiments"]
    run_in_this_process(plan := Plan(parse_config({"experiments": experiments})))
    detection = pd.read_csv(plan.tables.file("detection.csv")).groupby(["detector", "attack"])
    assert (detection.auroc.min()[[("margin", "Speckle"), ("Hubs", "fgsm")]] > 0.6).all()


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_reference_is_current():
    printed = subprocess.check_output([sys.executable, ROOT / "docs/make_api.py"], encoding="utf-8")
    assert printed == (ROOT / "docs/api.md").read_text("utf-8")


def test_the_map_names_every_folder_and_only_files_that_exist():
    text, library = (ROOT / "docs/code-map.md").read_text(), ROOT / "src/relgraph"
    for package in library.glob("*/**/__init__.py"):
        assert f"{package.parent.name}/`" in text, package
    for path in re.findall(r"`([\w/]+\.py)`", text):
        assert any(library.glob(f"**/{path}")), path


def test_every_config_key_is_documented():
    schema, text = Config.model_json_schema(), "".join(page.read_text() for page in PAGES)
    keys = {
        key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())
    }
    assert {key for key in keys if not re.search(rf"`{key}\b|\b{key}: ", text)} == set()
