"""Working through a fit in small steps, so that it can be timed, cut short and resumed."""

import logging
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tqdm.auto import tqdm

from relgraph.guard.checkpoint import Checkpoint
from relgraph.storage.tables import Chain, MemoryTable, Table
from relgraph.storage.tensors import Arrays

TALLY = "tally"
"""A step's array of counts, which go to a table of their own: `output/tally`."""
_SECONDS_TO_LEARN = 3.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    output: str
    """The table that it adds rows to."""
    name: str
    position: float
    """The share of its sources that comes before it."""
    seconds: float
    """An estimate."""
    run: Callable[[], Arrays]


def steps_over(
    sources: Table,
    size: int,
    output: str,
    seconds_each: float,
    work: Callable[[Table, int], Arrays],
    label: str = "",
) -> Iterator[Step]:
    """One for each batch. `work` also gets the batch's number."""
    for index, batch in enumerate(sources.batches(size)):
        name, position = f"{output}/{label}{index}", index * size / len(sources)
        yield Step(output, name, position, seconds_each * len(batch), partial(work, batch, index))


@dataclass(frozen=True)
class Deadline:
    at: float
    """By `time.monotonic`."""
    least_share: float
    """Of the images, without which there would be no guard."""


def run_steps(
    steps: Sequence[Step], checkpoint: Checkpoint, deadline: Deadline, progress: bool
) -> tuple[dict[str, Table], float]:
    """Each output, and the share of the images that there was time for.

    All outputs advance together, so a fit that is cut short has the same share of each.
    """
    ordered = sorted(steps, key=lambda step: step.position)
    left = [step for step in ordered if step.name not in checkpoint.steps]
    expected, began, share = sum(step.seconds for step in left), time.monotonic(), 1.0
    least = sum(step.seconds for step in left if step.position < deadline.least_share)
    duration = _in_words(min(expected + _SECONDS_TO_LEARN, max(least, deadline.at - began)))
    verb = "Fitting" if len(left) == len(ordered) else "Resuming the fit of"
    _log.info(announcement := f"{verb} the guard, which takes about {duration}.")
    if progress:
        print(announcement, file=sys.stderr)
    done, form = 0.0, "{l_bar}{bar}| {elapsed} gone, {remaining} left"
    with tqdm(total=1, bar_format=form, smoothing=0, disable=not progress) as bar:
        for step in left:
            now = time.monotonic()
            end = now + _SECONDS_TO_LEARN + step.seconds * ((now - began) / done if done else 1)
            if end > deadline.at and step.position >= deadline.least_share:
                share = step.position
                break
            checkpoint.add(step.name, step.run())
            bar.update(min(step.seconds / expected, 1 - bar.n))
            done += step.seconds
    if time.monotonic() > deadline.at + _SECONDS_TO_LEARN:
        warnings.warn("`time_budget` was too short for a fit with enough images", stacklevel=3)
    parts = defaultdict(list)
    for step in (step for step in ordered if step.name in checkpoint.steps):
        columns = dict(checkpoint.steps[step.name])
        if TALLY in columns:
            parts[f"{step.output}/{TALLY}"].append(MemoryTable({TALLY: columns.pop(TALLY)[None]}))
        parts[step.output].append(MemoryTable(columns))
    return {output: Chain(tables) for output, tables in parts.items()}, share


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
