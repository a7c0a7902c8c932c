"""Putting a run's results under readable names.

`results/` shows the latest run. Each config also has a folder of its own with the same layout,
which other configs leave alone. It records the artifacts that its results use.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from relgraph.errors import InputError
from relgraph.pipeline.folders import RESULTS, STORE
from relgraph.storage.atomic import atomic_path, write_json, write_text

USES = ".uses-{}.json"
UNFINISHED = "unfinished"


def record_uses(home: Path, work: str, digests: Iterable[str]) -> None:
    write_json(home / USES.format(work), sorted(digests))


def copy_files(copies: Mapping[str, str], home: Path) -> None:
    for name, source in _also_in(home, copies).items():
        with atomic_path(name) as partial:
            partial.write_bytes(Path(source).read_bytes())


def publish(
    copies: Mapping[str, str], links: Mapping[str, str], uses: list[str], home: Path, marker: Path
) -> None:
    wanted = _also_in(home, links)
    for link in wanted:
        if link.exists() and not link.is_symlink():
            raise InputError(f"{link} is in the way of a link to the results: move it")
    for previous in marker.parent.glob(".published-*"):
        previous.unlink()
    experiments = {RESULTS / Path(link).relative_to(RESULTS).parts[0] for link in links}
    for folder in (home, *experiments):
        for link in list(links_into_the_store(folder)):
            link.unlink()
    copy_files(copies, home)
    for link, target in wanted.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent))
    record_uses(home, "run", uses)
    (home / USES.format(UNFINISHED)).unlink(missing_ok=True)
    write_text(marker, "")


def is_published(copies: Mapping[str, str], links: Mapping[str, str], home: Path) -> bool:
    """Whether nothing that `publish` made has been deleted since, or odds elsewhere."""
    files = [*_also_in(home, copies), home / USES.format("run")]
    return all(file.exists() for file in files) and all(
        link_target(link) == Path(target) if link.is_symlink() else link.exists()
        for link, target in _also_in(home, links).items()
    )


def links_into_the_store(folder: Path) -> Iterator[Path]:
    if folder.is_symlink() and folder != RESULTS:
        if link_target(folder).is_relative_to(STORE):
            yield folder
    elif folder.is_dir() and folder != STORE:
        for entry in folder.iterdir():
            yield from links_into_the_store(entry)


def link_target(link: Path) -> Path:
    """From the working folder, without following further links, such as into a shared cache."""
    return Path(os.path.relpath(link.parent / link.readlink()))


def _also_in(home: Path, files: Mapping[str, str]) -> dict[Path, str]:
    return {
        folder / Path(name).relative_to(RESULTS): source
        for folder in (home, RESULTS)
        for name, source in files.items()
    }
