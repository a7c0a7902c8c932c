"""Starting the workflow that comes with the package, in any folder."""

import itertools
import os
import sys
from pathlib import Path
from typing import NoReturn

from relgraph.pipeline.config_files import read_config

_PACKAGE = Path(__file__).parents[1]
_LOCAL_CONFIG = "config.yaml"


def workflow_root() -> Path:
    """A wheel carries the workflow inside the package; an editable install has it in the clone."""
    packaged = _PACKAGE / "packaged"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1]


def launch(options: list[str]) -> NoReturn:
    root = workflow_root()
    # The shipped configs and profiles can be named from anywhere, unless this folder has its own.
    options = [
        _shipped(root, flag, value) for flag, value in zip(["", *options], options, strict=False)
    ]
    if Path(_LOCAL_CONFIG).exists() and not any(o.startswith("--configfile") for o in options):
        options = [f"--configfile={_LOCAL_CONFIG}", *options]
    for flag, value in itertools.pairwise(
        part for option in options for part in option.split("=", 1)
    ):
        if flag == "--configfile" and not value.endswith(".json"):
            read_config(Path(value))  # before Snakemake, whose errors name no line
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(root / "Snakefile"), *options]
    os.execv(sys.executable, command)


def _shipped(root: Path, flag: str, value: str) -> str:
    folder = {"--profile": "profiles", "--configfile": "config"}.get(flag)
    if folder is None or Path(value).exists():
        return value
    shipped = root / folder / value.removeprefix(f"{folder}/")
    return str(shipped) if shipped.exists() else value
