import subprocess

import pytest

from tests.workflow.project import Project


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """An undisturbed run, which also fills a between-workflow cache. Tests only read it."""
    project = Project(tmp_path_factory.mktemp("finished"))
    project.environment["SNAKEMAKE_OUTPUT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    project.printed = project.run("--cores", "2", "--cache")
    return project


@pytest.fixture
def project(finished, tmp_path):
    """A copy of the finished run, to change."""
    subprocess.run(["cp", "-a", finished.folder, tmp_path / "copy"], check=True)
    return Project(tmp_path / "copy")
