"""Running one job of the workflow, with its output in its log and its errors kept short."""

import errno
import gc
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relgraph import plugins
from relgraph.errors import RelgraphError
from relgraph.pipeline.publishing import UNFINISHED, record_uses
from relgraph.storage.atomic import remove_partial_files
from relgraph.storage.checksums import write_checksums
from relgraph.storage.task import Task

FOR_JOBS = "for_jobs"
"""The key of the config under which the workflow hands on `Plan.for_jobs`."""
_RSS_UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


def run_job(job: Any) -> None:
    """`job` is the object that Snakemake gives a script."""
    described, run = json.loads(job.params.task), job.config[FOR_JOBS]
    has_gpu = job.resources.get("gpu") and job.config.get("device") != "cpu"
    task = Task(
        parameters=described["parameters"],
        seed=described["seed"],
        digest=described["digest"],
        inputs={name: list(map(Path, paths)) for name, paths in described["inputs"].items()},
        outputs={name: Path(path) for name, path in job.output.items()},
        shard=tuple(described["shard"]),
        locations=run["locations"][described["digest"]],
        device="cuda" if has_gpu else "cpu",
    )
    with logged(job.log[0]):
        record_uses(Path(run["home"]), UNFINISHED, run["locations"])
        function = _load_for_good(described["function"])
        for output in task.outputs.values():
            remove_partial_files(output)
        start = time.perf_counter()
        function(task)
        if "checksums" in task.outputs:
            write_checksums(task.outputs["checksums"].parent)
        seconds = time.perf_counter() - start
        print(f"finished in {seconds:.2f} s, peak memory {_peak_megabytes():.0f} MB")
    gc.freeze()


def _peak_megabytes() -> float:
    try:
        import resource
    except ImportError:  # on Windows
        import psutil

        return getattr(psutil.Process().memory_info(), "peak_wset", math.nan) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_PER_MB


def _load_for_good(reference: str) -> Callable[[Task], None]:
    """Hides the libraries from the garbage collector, whose walks take a third of a start-up."""
    gc.disable()
    function = plugins.load(reference)
    gc.freeze()
    gc.enable()
    return function


@contextmanager
def logged(log: str) -> Iterator[None]:
    with Path(log).open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    try:
        yield
    except RelgraphError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit("Error: the disk is full. Free some space and run again: finished work is kept")
