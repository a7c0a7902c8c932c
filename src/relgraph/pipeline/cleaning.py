"""Finding the artifacts that no config's results use, and removing them."""

import json
import shutil
from pathlib import Path

from relgraph.errors import InputError, StoreError
from relgraph.pipeline.folders import BY_CONFIG, LOGS, RESULTS, STORE
from relgraph.pipeline.publishing import USES, link_target, links_into_the_store

_LOCKS = Path(".snakemake/locks")


def unused_artifacts() -> dict[Path, int]:
    """Each one's folder, with its bytes."""
    if not STORE.is_dir():
        raise InputError(f"there is no {STORE} here: run this in the workflow's working folder")
    if any(_LOCKS.glob("*.lock")):
        raise InputError(
            "a run is going on here, or was killed. Wait for it, or else `relgraph run --unlock`"
        )
    used = _recorded_uses()
    for link in links_into_the_store(RESULTS):
        used.update(link_target(link).relative_to(STORE).parts[1:2])
    folders = [path for path in sorted(STORE.glob("*/" + "[0-9a-f]" * 20)) if path.name not in used]
    return {
        folder: sum(file.lstat().st_size for file in folder.rglob("*") if not file.is_dir())
        for folder in folders
        if folder.is_dir() and not folder.is_symlink()
    }


def describe(unused: dict[Path, int]) -> str:
    if not unused:
        return f"Everything in {STORE} is in use."
    lines = [f"{size / 1e6:10.1f} MB  {folder}" for folder, size in unused.items()]
    total = (
        f"{sum(unused.values()) / 1e6:10.1f} MB  can be freed, in {len(unused)} unused artifacts"
    )
    return "\n".join([*lines, total])


def remove(shown: dict[Path, int]) -> int:
    """Those that are still unused, since a run may have begun after they were shown."""
    folders = shown.keys() & unused_artifacts().keys()
    for folder in folders:
        shutil.rmtree(folder)
        for log in LOGS.glob(f"{folder.parent.name}/{folder.name}*.log"):
            log.unlink()
    return len(folders)


def _recorded_uses() -> set[str]:
    if not (records := list(BY_CONFIG.glob(f"*/{USES.format('*')}"))):
        raise InputError(
            f"{BY_CONFIG} does not say what is in use. Run each config that you want to keep first"
        )
    used = set[str]()
    for record in records:
        try:
            used.update(json.loads(record.read_bytes()))
        except ValueError as error:
            raise StoreError(f"{record} is damaged: delete it, and run its config again") from error
    return used
