"""Measuring a saved guard on a folder or an array of images."""

from contextlib import ExitStack
from pathlib import Path

from relgraph.attacks.store import open_attack
from relgraph.commands.arrays import images_of, is_array_file, labels_in, open_array
from relgraph.commands.fitting import typed_yaml
from relgraph.commands.model_choice import load_guard
from relgraph.commands.options import ModelOptions
from relgraph.errors import InputError
from relgraph.evaluation.formats import spreadsheet_text, to_csv
from relgraph.guard.guard import Guard
from relgraph.settings import Json
from relgraph.storage.atomic import write_text


def evaluate_command(
    guard: Path,
    model: ModelOptions,
    images: Path,
    attacks: list[str],
    attacked: list[Path],
    output: Path | None,
    rate: Json,
) -> str:
    if output and output.suffix.lower() != ".csv":
        raise InputError("--output must be a .csv")
    settings, loaded = list(map(typed_yaml, attacks)), load_guard(guard, model, rate)
    with ExitStack() as stack:
        copies = {str(path): _copies(path, loaded, stack) for path in attacked}
        summary = loaded.evaluate(*_opened(images, loaded, stack), [copies, *settings])
    if output:
        threats, names = summary.threats.copy(), ["attack", "family"]
        threats[names] = threats[names].map(spreadsheet_text)
        write_text(output, to_csv(threats))
    return str(summary)


def _opened(path: Path, guard: Guard, stack: ExitStack) -> tuple[object, object]:
    """Images and their labels."""
    if not is_array_file(path) or path.is_dir():
        return path, None
    return images_of(open_array(path, stack, []), guard.form, str(path)), labels_in(path)


def _copies(path: Path, guard: Guard, stack: ExitStack) -> object:
    if path.is_dir() and any(path.glob("[0-9]*.zip")):  # the pipeline's
        return open_attack(path)
    return _opened(path, guard, stack)
