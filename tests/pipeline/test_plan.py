"""Which stages a change reaches. A job runs exactly when its digest is new."""

import ast
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import relgraph
from relgraph.config import parse_config
from relgraph.pipeline import fingerprints
from relgraph.pipeline.planning import resources
from relgraph.pipeline.planning.plan import Plan

LIBRARY = Path(relgraph.__file__).parent
FROM_DETECTORS = {"detectors": 2, "tables": 1}
FROM_GRAPHS = {"graphs": 5, **FROM_DETECTORS}
FROM_MODEL = {"models": 1, "attacks": 2, "references": 1, **FROM_GRAPHS}


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fingerprints, "_SETTLED_NS", 0)
    for index in range(6):
        Path(f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), index).save(f"images/{index % 2}/{index}.png")
    Path("nets.py").write_text("def build(): ...")
    Path("best.pt").write_text("weights")
    return {
        "name": "x",
        "dataset": {"path": "images"},
        "model": {"factory": "nets.py:build", "weights": "best.pt"},
        "attacks": [{"method": "pgd", "eps": "8/255"}, {"method": "pgd-l2", "eps": 1}],
        "harmless": ["noise", "jpeg"],
        "detectors": ["lr-degree", "lid"],
    }


def artifacts(*experiments, **settings):
    plan = Plan(parse_config({"experiments": list(experiments), **settings}))
    return {(artifact.stage, digest) for digest, artifact in plan.jobs.artifacts.items()}


def new_stages(before, after):
    return Counter(stage for stage, _ in after - before if stage not in ("reports", "guards"))


def replace_keeping_the_time(path):
    stat = os.stat(path)  # noqa: PTH116
    Path(path).write_bytes(Path(path).read_bytes().swapcase())
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def move_the_files(experiment):
    experiment["dataset"]["path"] = str(Path("images").rename("photos").absolute())
    experiment["model"]["weights"] = str(Path("best.pt").rename("final.pt"))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda e: e["attacks"][0].update(eps=8 / 255, steps=20), {}),
        (lambda e: Path("images/0/.DS_Store").touch(), {}),
        (move_the_files, {}),
        (lambda e: e["attacks"].reverse(), {"tables": 1}),
        (lambda e: e.update(name="y"), {"tables": 1}),
        (lambda e: e["attacks"][1].update(eps=2), {"attacks": 1, "graphs": 1, **FROM_DETECTORS}),
        (lambda e: e["attacks"][0].update(family="mine"), FROM_DETECTORS),
        (lambda e: e["attacks"][0].update(quantize=True), {}),
        (lambda e: e.update(quantize=False), {"attacks": 2, "graphs": 2, **FROM_DETECTORS}),
        (lambda e: e["harmless"].append("blur"), {"graphs": 1, **FROM_DETECTORS}),
        (lambda e: e.update(graph={"keep": 0.3}), FROM_GRAPHS),
        (lambda e: e.update(graph={"depth": 1}), FROM_GRAPHS),
        (lambda e: replace_keeping_the_time("best.pt"), FROM_MODEL),
        (lambda e: Path("nets.py").write_text("def build(): pass"), FROM_MODEL),
        (
            lambda e: Image.new("L", (8, 8), 99).save("images/0/2.png"),
            {"datasets": 1, **FROM_MODEL},
        ),
        (lambda e: Path("images/0/4.png").rename("images/1/0.png"), {"datasets": 1, **FROM_MODEL}),
    ],
)
def test_a_change_of_config_or_files(experiment, change, expected):
    before = artifacts(experiment)
    change(experiment)
    assert new_stages(before, artifacts(experiment)) == expected


def test_a_replaced_external_set(experiment):
    experiment["attacks"].append({"name": "theirs", "path": "theirs.npz"})
    plans = []
    for value in (0, 1):
        np.savez("theirs.npz", x=np.full((3, 8, 8), value), source_id=[0, 1, 2])
        plans.append(artifacts(experiment))
    assert new_stages(*plans) == {"attacks": 1, "graphs": 1, **FROM_DETECTORS}


def test_the_device_changes_nothing_and_repeats_add_seeds(experiment):
    assert artifacts(experiment, device="cuda") == artifacts(experiment)
    repeated = new_stages(artifacts(experiment), artifacts(experiment, repeats=2))
    assert repeated == {"datasets": 1, **FROM_MODEL}


def test_an_edit_to_the_library(experiment, tmp_path):
    experiment["detectors"].append("stability")
    shutil.copytree(
        LIBRARY, tmp_path / "copy/relgraph", ignore=shutil.ignore_patterns("__pycache__")
    )
    program = f"""
from relgraph.pipeline.planning.plan import plan_or_exit
plan = plan_or_exit({{"experiments": [{experiment!r}]}})
print([(a.stage, d) for d, a in plan.jobs.artifacts.items()])
"""

    def planned():
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "copy")}
        return set(
            ast.literal_eval(
                subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
            )
        )

    before = planned()
    assert before == artifacts(experiment)
    for file in (tmp_path / "copy").rglob("*.py"):
        file.write_text(
            re.sub('(?m)^( *)"""(?=[A-Z])', r'\1# A comment\n\n\1"""Edited. ', file.read_text())
        )
    assert planned() == before
    for module, expected in {
        "config": {},
        "detectors/paper/wsr": {},
        "pipeline/stages/parameters": {},
        "evaluation/bootstrap": {"tables": 1},
        "detectors/baselines/lid": {"detectors": 1, "tables": 1},
        "detectors/statistics/logistic": {"detectors": 3, "tables": 1},
        "views/drawing": {"views": 5, "detectors": 1, "tables": 1},
        "graphs/relevance/table": {"graphs": 5, "views": 5, "detectors": 3, "tables": 1},
        "attacks/engine/search": {
            "attacks": 2,
            "graphs": 2,
            "views": 2,
            "detectors": 3,
            "tables": 1,
        },
        "models/weights": FROM_MODEL | {"views": 5, "detectors": 3},
    }.items():
        with (tmp_path / f"copy/relgraph/{module}.py").open("a") as file:
            file.write("EDITED = True\n")
        assert new_stages(before, before := planned()) == expected, module


@pytest.mark.parametrize(
    "factory",
    [
        "from mine.layers import WIDTH\ndef build(): ...",
        "def build():\n    import mine.layers",
        "import sys\nsys.path.insert(0, 'lib')\nimport other.layers\ndef build(): ...",
        "import sys, os\ndef build():\n    sys.path.append(os.getcwd() + '/lib')\n"
        "    print('noise')\n    import other.layers",
        "import importlib\ndef build():\n    importlib.import_module('mine.' + 'layers')",
    ],
)
def test_an_edit_to_what_a_factory_imports_from_elsewhere(experiment, monkeypatch, factory):
    for package in (Path("src/mine"), Path("lib/other")):
        package.mkdir(parents=True)
        (package / "__init__.py").touch(), (package / "unused.py").touch()
        (package / "layers.py").write_text("from .sizes import WIDTH")
        (package / "sizes.py").write_text("WIDTH = 1")
    monkeypatch.syspath_prepend(Path("src").absolute())  # as an editable install does
    Path("nets.py").write_text(factory)
    before = artifacts(experiment)
    for module, expected in {"unused": {}, "sizes": FROM_MODEL}.items():
        for file in Path().glob(f"*/*/{module}.py"):
            file.write_text("WIDTH = 22")
        assert new_stages(before, artifacts(experiment)) == expected


def test_how_an_arrays_guard_reads_files_retrains_nothing(experiment):
    experiment["dataset"] = {"name": "mnist-5k"}
    before = artifacts(experiment)
    experiment["dataset"]["transform"] = [{"kind": "fit", "size": 28}]
    assert [stage for stage, _ in artifacts(experiment) - before] == ["guards"]


def test_a_comment_or_a_docstring_in_a_users_file_changes_nothing(experiment):
    before = artifacts(experiment)
    Path("nets.py").write_text(
        '"""Nets."""\n\n\ndef build():  # mine\n    """Builds."""\n    ...\n'
    )
    assert artifacts(experiment) == before


def test_a_detector_that_runs_the_model_has_the_rule_with_a_gpu(experiment):
    before = artifacts(experiment)
    experiment["detectors"].append("squeeze")
    assert new_stages(before, artifacts(experiment)) == {"gpu-detectors": 1, "tables": 1}


def test_planning_imports_nothing_heavy(tmp_path):
    program = f"""
import sys, yaml
from relgraph.pipeline.planning.plan import plan_or_exit
plan_or_exit(yaml.safe_load(open({str(LIBRARY.parents[1] / "config/config.yaml")!r})))
print(sorted({{"torch", "sklearn", "scipy", "numba", "pandas", "zarr"}} & sys.modules.keys()))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "[]\n"
    )


def test_estimates_grow_with_the_job_and_on_a_retry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def attack_job(model):
        plan = Plan(
            parse_config({"experiments": [{"name": "x", "dataset": "cifar10", "model": model}]})
        )
        job = {"digest": next(d for d, a in plan.jobs.artifacts.items() if a.stage == "attacks")}
        return [(plan.memory(job, attempt), plan.minutes(job, 1, attempt)) for attempt in (1, 2)]

    (small, retried), (large, _) = attack_job("cnn"), attack_job({"timm": "vgg19", "head": [99]})
    assert (np.array(large) > small).all()
    np.testing.assert_allclose(retried, 2 * np.array(small), atol=1)


@pytest.mark.parametrize(
    ("listing", "visible", "expected"),
    [("GPU 0: H100", "0", 1), ("GPU 0: H100", "", 0), ("No devices", "0", 0)],
)
def test_a_workstation_uses_its_gpu(tmp_path, monkeypatch, listing, visible, expected):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {listing}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    resources.workstation_has_gpu.cache_clear()
    assert resources.gpus_to_request("auto", on_cluster=False) == expected
    assert resources.gpus_to_request("cpu", on_cluster=False) == 0


def test_a_second_model_is_covered_by_the_digest_of_what_uses_it(experiment):
    for name in ("surrogate", "witness"):
        Path(f"{name}.pt").write_text(name)
    second = {
        name: {"factory": "nets.py:build", "weights": f"{name}.pt"}
        for name in ("surrogate", "witness")
    }
    experiment["attacks"] += [{"method": "transfer", "model": second["surrogate"]}]
    experiment["detectors"] += [{"method": "witness", "model": second["witness"]}]
    before = artifacts(experiment)
    replace_keeping_the_time("witness.pt")
    changed = {"models": 1, "gpu-detectors": 1, "tables": 1}
    assert new_stages(before, before := artifacts(experiment)) == changed
    replace_keeping_the_time("surrogate.pt")
    changed |= {"attacks": 1, "graphs": 1, "detectors": 2}
    assert new_stages(before, artifacts(experiment)) == changed


def test_equal_settings_give_attacker_defender_and_victim_three_models():
    experiment = {"name": "x", "dataset": "mnist-5k", "model": "cnn", "attacks": "transfer"}
    plan = Plan(parse_config({"experiments": experiment | {"detectors": "witness"}}))
    assert len({a.seed for a in plan.jobs.artifacts.values() if a.stage == "models"}) == 3


@pytest.mark.parametrize("dataset", ["mnist-5k", {"path": "bytes.npz"}])
@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"method": "pgd", "eps": 0.002}, "x, pgd: an ε of 0.002 allows no change"),
        ({"method": "patch", "size": 29}, "29×29 pixels at .* does not fit into images of 28×28"),
        ({"method": "patch", "place": [25, 0]}, "does not fit"),
        ({"method": "sparse", "eps": 785}, "do not have 785 pixels"),
    ],
)
def test_what_these_images_rule_out_is_refused_by_the_plan(experiment, dataset, attack, message):
    np.savez("bytes.npz", x=np.zeros((6, 28, 28, 3), np.uint8), y=np.arange(6) % 2)
    experiment |= {"dataset": dataset, "attacks": [attack]}
    with pytest.raises(relgraph.RelgraphError, match=message):
        artifacts(experiment)
    if attack["method"] == "pgd":
        assert artifacts(experiment, quantize=False)
