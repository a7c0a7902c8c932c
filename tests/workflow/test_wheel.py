import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.workflow.project import ROOT, Project


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv, to build the wheel")
def test_the_wheel_runs_and_scans_outside_the_checkout(tmp_path):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command,
            cwd=project.folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    project, programs = Project(tmp_path / "work"), tmp_path / "venv" / "bin"
    run("uv", "build", "--out-dir", tmp_path, ROOT)  # by way of the source distribution
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    # Only the dependencies, which take gigabytes, are borrowed, and no extra.
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    run(programs / "pip", "install", "--no-deps", *tmp_path.glob("*.whl"))
    for borrowed in Path(sysconfig.get_path("purelib")).iterdir():
        is_extra = borrowed.name.startswith(("torchattacks", "transformers"))
        if (
            not is_extra
            and "relgraph" not in borrowed.name
            and not (packages / borrowed.name).exists()
        ):
            (packages / borrowed.name).symlink_to(borrowed)
    (metadata,) = packages.glob("relgraph-*/METADATA")
    assert re.findall("Requires-Dist: torchattacks.*", metadata.read_text()) == [
        "Requires-Dist: torchattacks==3.5.1; extra == 'torchattacks'"
    ]
    square = "from relgraph.entries import AttackEntry as A\ntry: A.model_validate('square')\n"
    refusal = run(programs / "python", "-c", square + "except ValueError as e: print(e)")
    assert 'pip install ".[torchattacks]"' in refusal
    assert (packages / "relgraph/py.typed").exists()
    assert str(packages) in run(programs / "python", "-c", "import relgraph; print(relgraph)")

    project.config["shard_size"] = 2000
    project.experiment |= {"attacks": ["deepfool"], "detectors": "fused", "witness": "auto"}
    project.experiment["harmless"] = []
    project.command()  # writes config.yaml
    assert "| fused" in run(programs / "relgraph", "run")
    assert (project.folder / "results/report.html").exists()
    images = np.load(project.folder / "digits.npz")["x"]
    np.save(project.folder / "zero.npy", images[0])
    guard = ["results/small/guard.safetensors", "--factory", "nets.py:build"]
    assert "zero.npy,0,clean,0," in run(programs / "relgraph", "scan", *guard, "zero.npy")
