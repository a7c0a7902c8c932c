import os
import random
import subprocess

import pytest

from tests.workflow.disturbances import assert_kept, kill_after, small_disk, unlock
from tests.workflow.project import Project


def test_kills_change_nothing_and_lose_nothing(finished, tmp_path):
    project, moments = Project(tmp_path), random.Random(0)
    for _ in range(3):
        kept = project.finished_files()
        kill_after(project, moments.uniform(5, 10))
        assert_kept(project, kept)
        unlock(project)
    kept = project.finished_files()
    project.run("--cores", "1")  # and another order of jobs
    assert_kept(project, kept)
    assert project.tables() == finished.tables()
    assert not list(tmp_path.glob("results/store/*/*/.*.zip.*.partial"))


def can_mount():
    probe = ["unshare", "-m", "mount", "-t", "tmpfs", "tmpfs", "/mnt"]
    return os.geteuid() == 0 and subprocess.run(probe, check=False).returncode == 0


@pytest.mark.skipif(not can_mount(), reason="needs to mount a small file system")
def test_a_full_disk_changes_nothing_and_loses_nothing(finished, tmp_path):
    with small_disk(tmp_path / "disk", 2600) as resize:
        project = Project(tmp_path / "disk")
        project.run("--cores", "2", succeeds=False)
        kept = project.finished_files()
        assert kept
        resize(100_000)
        unlock(project)
        project.run("--cores", "2")
        assert_kept(project, kept)
        assert project.tables() == finished.tables()
