"""The workflow in the other ways that Snakemake offers."""

import subprocess
import sys
import tomllib

import yaml

from tests.workflow.project import ROOT

MODULE = f"""
configfile: "config.yaml"

module relgraph:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: config

use rule * from relgraph

use rule make_tables from relgraph with:
    threads: 2
"""


def test_it_runs_as_a_module_as_the_catalog_deploys_it(project):
    project.experiment["detectors"].append("margin")
    project.command()  # writes config.yaml
    (project.folder / "Snakefile").write_text(MODULE)
    command = [sys.executable, "-m", "snakemake", "--cores", "2", "--rerun-triggers", "mtime"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "small: fitting margin" in done.stderr, done.stderr
    assert "margin" in project.tables()["detection"]


def test_the_conda_environment_has_the_dependencies_and_no_path():
    environment = yaml.safe_load((ROOT / "workflow/envs/relgraph.yaml").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for_jobs = [own for own in project["dependencies"] if not own.startswith("snakemake")]
    for_jobs += [name for extra in project["optional-dependencies"].values() for name in extra]
    assert environment["dependencies"][-1]["pip"] == for_jobs


def test_a_job_needs_no_module_that_windows_lacks():
    program = """
import sys, types
import relgraph.pipeline.running as running
sys.modules.update(resource=None, psutil=types.ModuleType("psutil"))
usage = types.SimpleNamespace(memory_info=lambda: types.SimpleNamespace(peak_wset=2**21))
sys.modules["psutil"].Process, sys.platform = lambda: usage, "win32"
exec(open(running.__file__, encoding="utf-8").read(), on_windows := {})
assert on_windows["_peak_megabytes"]() == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)
