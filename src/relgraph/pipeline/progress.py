"""One display of a run's progress, in place of Snakemake's lines about every job."""

import logging
import math
import shutil
import time
from collections.abc import Mapping
from typing import TextIO

from tqdm import tqdm

_ROUTINE_EVENTS = {"run_info", "resources_info", "job_started", "progress", "shellcmd"}
_ROUTINE_TEXT = "Select jobs to execute"
_FORMAT = "{percentage:3.0f}%|{bar:20}| {elapsed} gone, about {remaining} left. {desc}"
_SECONDS_BETWEEN_LINES = 30


class Progress(logging.Filter):
    """Filters what Snakemake prints. Its log file keeps everything, and errors pass as they are."""

    def __init__(self, work: Mapping[int, float], stream: TextIO) -> None:
        """`work` has an estimate for each job that will run, by its number."""
        super().__init__()
        self._work, self._stream = work, stream
        self._running: dict[int, str] = {}
        self._done: set[int] = set()
        self._start, self._last_line = time.monotonic(), -math.inf
        self._width = 0

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if (event := fields.get("event")) == "job_info":
            self._running[fields["jobid"]] = fields["rule_msg"] or fields["rule_name"]
        elif event == "job_finished":
            self._running.pop(fields["job_id"], None)
            self._done.add(fields["job_id"])
        elif event in _ROUTINE_EVENTS or record.getMessage().startswith(_ROUTINE_TEXT):
            return False
        else:
            self._overwrite("")
            return True
        self._show()
        return False

    def _show(self) -> None:
        now, done = time.monotonic(), sum(w for job, w in self._work.items() if job in self._done)
        latest = next(reversed(self._running.values()), "")
        label = f"{len(self._done)} of {len(self._work)} jobs. {latest}"
        total = sum(self._work.values())
        line = tqdm.format_meter(
            done, total, now - self._start, prefix=label, bar_format=_FORMAT, ascii=True
        )
        if self._stream.isatty():
            is_over = self._done >= self._work.keys()
            self._overwrite("" if is_over else line[: shutil.get_terminal_size().columns - 1])
        # In a file, lines come ever more rarely, so that a long run has few of them.
        elif self._running and now - self._last_line > max(
            _SECONDS_BETWEEN_LINES, (now - self._start) / 5
        ):
            self._last_line = now
            print(line, file=self._stream, flush=True)

    def _overwrite(self, line: str) -> None:
        if self._width or line:
            print(f"\r{'':{self._width}}\r{line}", end="", file=self._stream, flush=True)
        self._width = len(line)


def show_progress(logger: logging.Logger, work: Mapping[int, float]) -> None:
    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler" and isinstance(handler, logging.StreamHandler):
            handler.addFilter(Progress(work, handler.stream))
