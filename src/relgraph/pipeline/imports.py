"""What a module runs, and the files that it imports from relgraph or from a user's project."""

import ast
import contextlib
import hashlib
import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from relgraph import plugins
from relgraph.settings import Json
from relgraph.storage.checksums import sha256

LIBRARY = Path(__file__).parents[1]
_DYNAMIC = {"import_module", "__import__", "spec_from_file_location", "addsitedir", "run_path"}


class _WhatRuns(ast.NodeTransformer):
    """Drops docstrings, and imports that only annotations use. Parsing has dropped comments."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        is_text = isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
        return None if is_text else node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if getattr(node.test, "id", "") == "TYPE_CHECKING" else node


def parse_module(path: Path) -> Json:
    """A checksum of its code, each imported name with its dots, and whether it may import more."""
    if path.suffix != ".py":  # an extension shows no imports
        return {"checksum": sha256(path), "names": [], "is_dynamic": False}
    tree, names, is_dynamic = _WhatRuns().visit(ast.parse(path.read_bytes(), path)), [], False
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(node.level, f"{node.module or ''}.{a.name}".lstrip(".")) for a in node.names]
        elif isinstance(node, ast.Name):
            is_dynamic |= node.id in _DYNAMIC
        elif isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", getattr(node.value, "attr", ""))
            changes_the_path = f"{owner}.{node.attr}" in ("sys.path", "hub.load")
            is_dynamic |= node.attr in _DYNAMIC or changes_the_path
    checksum = hashlib.sha256(ast.unparse(tree).encode(errors="backslashreplace")).hexdigest()
    is_dynamic |= (0, "sys.path") in names
    return {"checksum": checksum, "names": names, "is_dynamic": is_dynamic}


def files_of(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The modules along a dotted name, below any of the folders."""
    for folder in folders:
        for part in name.split("."):
            folder = folder / part
            for file in (folder / "__init__.py", folder.with_name(f"{part}.py")):
                if file.is_file():
                    yield file
            if not folder.is_dir():
                break


def project_files_of(name: str) -> Iterator[Path]:
    """As Python would find them, by PYTHONPATH or an editable install, and without running any."""
    top, _, rest = name.partition(".")
    try:
        spec = find_spec(top)
    except ValueError:  # of a module that is loaded and has no file
        return
    if spec is not None:
        packages = [Path(folder) for folder in spec.submodule_search_locations or ()]
        files = [Path(spec.origin)] if spec.has_location and spec.origin else []
        yield from filter(is_project_file, [*files, *(files_of(rest, packages) if rest else ())])


def is_project_file(file: Path) -> bool:
    """Whether it is relgraph's or the user's, and not an installed library's."""
    is_installed = any(part in ("site-packages", "dist-packages") for part in file.parts)
    is_standard = file.is_relative_to(sysconfig.get_path("stdlib"))
    return file.is_relative_to(LIBRARY) or not (is_installed or is_standard)


def loaded_by(reference: str, arguments: Json | None) -> list[Path]:
    """The user's modules that a process holds once it has loaded the reference, and called it."""
    command = [sys.executable, "-m", __name__, json.dumps([reference, arguments, sys.path])]
    printed = subprocess.run(command, capture_output=True, check=False).stdout
    return [Path(name) for name in json.loads(printed or "[]")]


def _report_loaded(reference: str, arguments: Json | None, path: list[str]) -> None:
    report, executed = os.fdopen(os.dup(1), "w"), set[str]()

    def note_execution(event: str, values: tuple[object, ...]) -> None:
        """sys.modules would lack what is loaded from a path."""
        if event == "exec":
            executed.add(getattr(values[0], "co_filename", ""))

    os.dup2(2, 1)  # the user's code may print
    sys.path[:] = path
    sys.addaudithook(note_execution)
    with contextlib.suppress(Exception, SystemExit):  # the job will say what is wrong
        loaded = plugins.load(reference)
        if arguments is not None:
            loaded(**arguments)
    files = [Path(name).resolve() for name in list(executed) if name.endswith(".py")]
    users = [f for f in filter(is_project_file, files) if not f.is_relative_to(LIBRARY.resolve())]
    with report:
        json.dump(sorted(str(file) for file in users if file.is_file()), report)


if __name__ == "__main__":
    _report_loaded(*json.loads(sys.argv[1]))
