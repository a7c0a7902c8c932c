"""Killing a run, and filling its disk."""

import contextlib
import subprocess
import time

import psutil


def kill_when(project, is_due):
    """Start a run, and `kill -9` all its processes. Tell whether it was still running."""
    run = subprocess.Popen(
        project.command("--cores", "2"),
        cwd=project.folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while not is_due():
        if run.poll() is not None:
            return False
        time.sleep(0.003)
    main = psutil.Process(run.pid)
    main.suspend()
    for process in [*main.children(recursive=True), main]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    run.wait()
    time.sleep(0.1)
    return True


def unlock(project):
    """The first half of the recovery command in docs/caching.md."""
    project.run("--unlock")


def assert_kept(project, finished):
    assert project.finished_files().items() >= finished.items()


@contextlib.contextmanager
def small_disk(folder, kilobytes):
    """Mount a file system of that size on the folder. Yields a function that resizes it."""
    folder.mkdir(exist_ok=True)
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", folder], check=True
    )
    try:
        yield lambda size: subprocess.run(
            ["mount", "-o", f"remount,size={size}k", folder], check=True
        )
    finally:
        subprocess.run(["umount", folder], check=True)
