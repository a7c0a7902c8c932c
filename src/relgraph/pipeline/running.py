"""Running one job of the workflow, with its output in its log and its errors kept short."""

import errno
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from relgraph import plugins
from relgraph.errors import RelgraphError
from relgraph.pipeline.publishing import UNFINISHED, record_uses
from relgraph.pipeline.stages.task import Task
from relgraph.storage.atomic import remove_partial_files
from relgraph.storage.checksums import write_checksums

if sys.platform == "win32":
    import psutil
else:
    import resource

FOR_JOBS = "for_jobs"
"""The key of the config under which the workflow hands on `Plan.for_jobs`."""
_RSS_UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


def run_job(job: Any) -> None:
    """`job` is the object that Snakemake gives a script."""
    run = job.config[FOR_JOBS]
    has_gpu = job.resources.get("gpu") and job.config.get("device") != "cpu"
    outputs = {name: Path(path) for name, path in job.output.items()}
    with logged(job.log[0]):
        record_uses(Path(run["home"]), UNFINISHED, run["locations"])
        # The garbage collector's walks through the libraries would take a third of a start-up.
        gc.disable()
        function, task = load_job(
            job.params.task, outputs, run["locations"], "cuda" if has_gpu else "cpu"
        )
        gc.freeze()
        gc.enable()
        unlisted = {str(path) for paths in task.inputs.values() for path in paths} - set(job.input)
        assert not unlisted, f"the rule {job.rule} lacks these inputs: {unlisted}"
        for output in task.outputs.values():
            remove_partial_files(output)
        start = time.perf_counter()
        function(task)
        if "checksums" in task.outputs:
            write_checksums(task.outputs["checksums"].parent)
        seconds = time.perf_counter() - start
        print(f"finished in {seconds:.2f} s, peak memory {_peak_megabytes():.0f} MB")
    gc.freeze()


def load_job(
    described: str, outputs: dict[str, Path], locations: Mapping[str, dict[str, str]], device: str
) -> tuple[Callable[[Task[object]], None], Task[object]]:
    """From `Plan.task`. The function's annotation gives the type of its parameters."""
    fields = json.loads(described)
    function = plugins.load(fields.pop("function"))
    fields |= {"outputs": outputs, "locations": locations[fields["digest"]], "device": device}
    return function, TypeAdapter(get_type_hints(function)["task"]).validate_python(fields)


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        return float(psutil.Process().memory_info().peak_wset) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_PER_MB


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
