"""A whole run, in the terms that the workflow's rules ask for."""

import contextlib
import fnmatch
import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from relgraph.config import Config, parse_config
from relgraph.errors import InputError, RelgraphError
from relgraph.evaluation.description import TABLES
from relgraph.pipeline.config_files import read_config
from relgraph.pipeline.fingerprints import Fingerprints, digest
from relgraph.pipeline.folders import BY_CONFIG, RESULTS
from relgraph.pipeline.planning.experiment import FOR_TABLES, ExperimentPlan
from relgraph.pipeline.planning.jobs import Artifact, Jobs, Wildcards
from relgraph.pipeline.planning.resources import Resources
from relgraph.pipeline.planning.studies import STUDIES, plan_study
from relgraph.pipeline.publishing import is_published
from relgraph.pipeline.running import FOR_JOBS
from relgraph.pipeline.stages.parameters import Evaluate
from relgraph.pipeline.stages.task import as_json
from relgraph.settings import Json
from relgraph.storage.checksums import CHECKSUMS, is_damaged

_FINGERPRINTS = Path(".snakemake/relgraph-fingerprints.json")
_PAGE = Path(__file__).parents[2] / "report" / "page.html"
_START_UP_MINUTES = 10
_START_UP_SECONDS = 3
# The estimates are upper bounds, and this many times what a job usually takes.
_OVERESTIMATES, _USUAL_OVERESTIMATE = {"detectors": 600, "gpu-detectors": 200}, 25
_PLAIN_FILE_STAGES = ("tables", "reports", "ablations", "studies")


class _Task(str):
    """A job's task as JSON. Its label serves the rule's message, and is no part of a cache key."""

    label = ""

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


class Plan:
    def __init__(self, config: Config, config_files: Sequence[Path] = ()) -> None:
        self.config, self.home = config, _home(config, config_files)
        self.jobs = Jobs(Fingerprints(_FINGERPRINTS))
        self.runs = [
            ExperimentPlan(self.jobs, config, experiment, config.seed + repeat)
            for experiment in config.experiments
            for repeat in range(config.repeats)
        ]
        runs = [run.description() for run in self.runs]
        files = {
            f"{run.key}/{name}": paths
            for run in self.runs
            for name, paths in run.files_of(*FOR_TABLES).items()
        }
        add = partial(self.jobs.add, seed=config.seed, resources=Resources(2000, 60 * len(runs)))
        self.tables = add(
            "tables", "making the tables", "tables:make_tables", Evaluate(runs), inputs=files
        )
        self.report = add(
            "reports",
            "drawing the report",
            "report:make_report",
            Evaluate(runs, template=self.jobs.fingerprints.of_file(_PAGE)),
            inputs=files | {"tables": [self.tables.file("index.json")]},
        )
        self._study = cache(self._plan_study)
        self.uses = sorted(self.jobs.artifacts)

    def withdraw_what_is_damaged(self) -> None:
        """Snakemake looks only at a rule's outputs, and not at the files and links beside them."""
        for artifact in self.jobs.artifacts.values():
            is_checked = artifact.stage in _PLAIN_FILE_STAGES
            if is_checked and is_damaged(artifact.folder, self.jobs.fingerprints.of_file):
                shutil.rmtree(artifact.folder, ignore_errors=True)
        if Path(self.marker).exists() and not is_published(self.copies, self.links, self.home):
            Path(self.marker).unlink(missing_ok=True)
        self.jobs.fingerprints.save()

    @property
    def for_jobs(self) -> Json:
        """What a job needs beside its task, and what must not change its cache key."""
        return {"locations": self.jobs.locations, "home": str(self.home)}

    @property
    def stored(self) -> list[str]:
        """Every file of the run, so that one that was deleted is made again."""
        paths = [path for run in self.runs for paths in run.files.values() for path in paths]
        paths += [*filter(None, (run.guard for run in self.runs)), self.report.file("report.html")]
        paths += [*map(self.tables.file, ("index.json", CHECKSUMS)), self.report.file(CHECKSUMS)]
        return list(dict.fromkeys(map(str, paths)))

    @property
    def copies(self) -> dict[str, str]:
        """The results that are copied out of the store, and from where."""
        sources = [
            self.tables.file(f"{table}.{kind}") for table in TABLES for kind in ("csv", "md")
        ]
        sources += [self.report.file(f"latex/{table}.tex") for table in TABLES]
        copies = {
            RESULTS / "tables" / path.name: path
            for path in (*sources, self.tables.file("summary.md"))
        }
        copies[RESULTS / "report.html"] = self.report.file("report.html")
        return {str(copy): str(source) for copy, source in copies.items()}

    @property
    def links(self) -> dict[str, str]:
        """Readable names for the artifacts."""
        links = {RESULTS / "figures": self.report.file("figures")}
        for number, run in enumerate(self.runs):
            folder = RESULTS / run.key
            links[folder / "scores.csv"] = self.tables.file(f"scores-{number}.csv")
            if run.guard is not None:
                links[folder / run.guard.name] = run.guard
            for name, paths in run.files.items():
                if name in ("dataset", "model"):
                    links[folder / paths[0].name] = paths[0]
                elif "/" in name and not name.startswith("scores/"):
                    links[folder / name.replace("images/", "attacks/", 1)] = paths[0].parent
        return {str(link): str(target) for link, target in links.items()}

    @property
    def marker(self) -> str:
        """Exists only while the published results are this run's."""
        return str(
            RESULTS / "tables" / f".published-{digest([self.stored, self.links, self.home])}"
        )

    @property
    def next_command(self) -> str:
        """A scan with the first guard, if there is one."""
        for run in self.runs:
            if run.guard is not None:
                factory = run.experiment.model.factory
                words = ["relgraph", "scan", str(RESULTS / run.key / run.guard.name), "FOLDER"]
                return shlex.join(words + (["--factory", factory] if factory else []))
        return ""

    def study_files(self, wildcards: Wildcards) -> dict[str, str]:
        study = self._study(wildcards["study"])
        names = {"table": "table.csv", "figure": "figure.pdf", "checksums": CHECKSUMS}
        return {output: str(study.file(name)) for output, name in names.items()}

    def study_uses(self, wildcards: Wildcards) -> list[str]:
        return self.jobs.upstream(self._study(wildcards["study"]))

    def _plan_study(self, study: str) -> Artifact:
        artifact = plan_study(self.jobs, self.config, study)
        self.withdraw_what_is_damaged()
        return artifact

    def _find(self, wildcards: Wildcards) -> tuple[Artifact, int]:
        """The artifact and shard that a rule's wildcards name."""
        key = wildcards["digest"]
        # On a cluster, a study's job is asked for by its digest alone.
        for study in STUDIES:
            if key not in self.jobs.artifacts:
                with contextlib.suppress(InputError):
                    self._study(study)
        if key not in self.jobs.artifacts:
            raise InputError(
                f"the artifact {key} is not part of this run. Did the code, the config or the data "
                "change after the run began?"
            )
        return self.jobs.artifacts[key], int(wildcards.get("shard", 0))

    def made_by(self, *outputs: str) -> Callable[[Wildcards], list[str]]:
        """An input function: those of a job's files that match these outputs of other rules."""
        patterns = [re.sub("{.*?}", "*", str(output)) for output in outputs]

        def inputs(wildcards: Wildcards) -> list[str]:
            artifact, shard = self._find(wildcards)
            files = {str(path) for paths in artifact.inputs_of(shard).values() for path in paths}
            return sorted(file for pattern in patterns for file in fnmatch.filter(files, pattern))

        return inputs

    def task(self, wildcards: Wildcards) -> str:
        """Tells jobs apart in Snakemake's cache, which ignores wildcards and file names."""
        artifact, shard = self._find(wildcards)
        task = {
            "function": artifact.function,
            "parameters": artifact.parameters,
            "seed": artifact.seed,
            "digest": artifact.digest,
            "inputs": artifact.inputs_of(shard),
            "shard": [shard, artifact.n_shards],
            "by_shard": artifact.by_shard,
        }
        described = _Task(as_json(task))
        described.label = artifact.label
        return described

    def effort(self, wildcards: Wildcards) -> float:
        """Roughly the seconds that a job takes, as its weight in the run's progress."""
        if "digest" not in dict(wildcards):
            return 1.0
        artifact = self._find(wildcards)[0]
        factor = _OVERESTIMATES.get(artifact.stage, _USUAL_OVERESTIMATE)
        return _START_UP_SECONDS + artifact.resources.seconds / factor

    def memory(self, wildcards: Wildcards, attempt: int) -> int:
        return math.ceil(self._find(wildcards)[0].resources.megabytes * 2.0 ** (attempt - 1))

    def minutes(self, wildcards: Wildcards, threads: int, attempt: int) -> int:
        seconds = self._find(wildcards)[0].resources.seconds / max(threads, 1)
        return math.ceil((_START_UP_MINUTES + seconds / 60) * 2.0 ** (attempt - 1))


def _home(config: Config, files: Sequence[Path]) -> Path:
    """The config's own folder of results. An edit to an experiment's settings keeps it."""
    paths = [Path(os.path.relpath(file)) for file in files] or [Path("config")]
    names = sorted(experiment.name for experiment in config.experiments)
    identity = [paths, names, config.seed, config.repeats, config.dataset_paths]
    return BY_CONFIG / f"{paths[0].stem}-{digest(identity)[:6]}"


def plan_or_exit(given: Mapping[str, object], files: Iterable[str | Path] = ()) -> Plan:
    """`given` is the config as Snakemake merged it from `files` and the command line."""
    try:
        paths = list(map(Path, files))
        for file in paths:
            if file.suffix != ".json":
                read_config(file)
        # A module is read again for each `use rule`, with the config that it has added to.
        plan = Plan(parse_config({k: v for k, v in given.items() if k != FOR_JOBS}), paths)
        plan.withdraw_what_is_damaged()
    except RelgraphError as error:
        sys.exit(str(error))
    return plan
