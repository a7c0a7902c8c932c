import os
import shutil
import subprocess
from functools import partial

import pytest

from tests.workflow.disturbances import assert_kept, kill_when, small_disk, unlock
from tests.workflow.project import Project


def is_writing_after_progress(project, sign, kept):
    """A restarted run may begin with such a job, and a kill then would test nothing new."""
    is_writing = any(project.folder.glob(f"results/store/{sign}"))
    return is_writing and len(project.finished_files()) > len(kept)


def test_kills_change_nothing_and_lose_nothing(finished, tmp_path):
    project = Project(tmp_path)
    # During training, and while a shard of graphs and then one of views is being written.
    for sign in ("models/*/checkpoint.*", "graphs/*/.*.partial", "views/*/.*.partial"):
        kept = project.finished_files()
        assert kill_when(project, partial(is_writing_after_progress, project, sign, kept))
        assert_kept(project, kept)
        assert len(kept) < len(project.finished_files()) < len(finished.finished_files())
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
    with small_disk(tmp_path / "disk", 100_000) as resize:
        subprocess.run(["cp", "-a", finished.folder, tmp_path / "disk" / "copy"], check=True)
        project = Project(tmp_path / "disk" / "copy")
        # The disk has room for half of a shard that has to be made again.
        room = (project.folder / "results/small/graphs/pgd/00001.zip").stat().st_size // 2
        for shard in ("graphs/pgd/00001", "views/pgd/00001", "adaptive/*/*"):
            for path in project.folder.glob(f"results/small/{shard}.zip"):
                path.unlink()
        resize((shutil.disk_usage(project.folder).used + room) // 1024)
        assert "the disk is full" in project.run("--cores", "2", succeeds=False)
        kept = project.finished_files()
        assert kept
        resize(100_000)
        unlock(project)
        project.run("--cores", "2")
        assert_kept(project, kept)
        assert project.tables() == finished.tables()
