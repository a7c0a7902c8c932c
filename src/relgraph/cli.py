"""The command line. Commands import what they need when they run, so help appears at once."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from relgraph.errors import InputError, RelgraphError

if TYPE_CHECKING:
    from relgraph.guard import Guard

_MOST_NAMED = 10

app = typer.Typer(
    help="Detect adversarial inputs to PyTorch image classifiers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Exit(IntEnum):
    CLEAN = 0
    FLAGGED = 1
    UNUSABLE = 2
    SOME_FAILED = 3


class OutputFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


GuardFile = Annotated[Path, typer.Argument(metavar="GUARD", help="A saved guard.")]
ModelFile = Annotated[
    Path | None,
    typer.Option(help="The pipeline's model file. [default: model.safetensors beside the guard]"),
]
Factory = Annotated[str | None, typer.Option(help="file.py:function that builds your network.")]
Weights = Annotated[Path | None, typer.Option(help="Your weights: safetensors or a state dict.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


@app.command()
def init(
    data: Annotated[Path | None, typer.Option(help="Class folders, or an .npz.")] = None,
    factory: Factory = None,
    weights: Weights = None,
    timm: Annotated[str | None, typer.Option(help="The name of a timm model.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("config.yaml"),
) -> None:
    """Write a commented config for your model and data."""
    from relgraph.pipeline.starter import write_starter_config

    write_starter_config(output, data, factory, weights, timm)
    print(f"Wrote {output}. Check `mean` and `std` in it, then: relgraph run", end="")
    print("" if output == Path("config.yaml") else f" --configfile {output}")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(context: typer.Context) -> None:
    """Run the workflow here, on ./config.yaml if there is one.

    Other options go to Snakemake, such as --configfile FILE, --cores 4 or --profile slurm.
    """
    from relgraph.pipeline.launching import launch

    launch(context.args)


@app.command()
def clean(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only show.")] = False,
) -> None:
    """Show what in results/store no config's results use, and remove that."""
    from relgraph.pipeline.cleaning import describe, remove, unused_artifacts

    unused = unused_artifacts()
    print(describe(unused))
    if unused and not dry_run:
        if yes or (sys.stdin.isatty() and typer.confirm("Remove these?")):
            print(f"Removed {remove(unused)} artifacts.")
        else:
            print("Nothing was removed. `relgraph clean --yes` removes them.")


@app.command()
def scan(
    guard: GuardFile,
    inputs: Annotated[list[Path], typer.Argument(help="Images, folders, .npy or .npz files.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="[default: stdout]")] = None,
    output_format: Annotated[
        OutputFormat | None,
        typer.Option("--format", help="[default: by the output's suffix, or csv]"),
    ] = None,
    model: ModelFile = None,
    factory: Factory = None,
    weights: Weights = None,
    device: Device = "auto",
) -> None:
    """Write a verdict for each image.

    Exit codes: 0 all clean, 1 some flagged, 2 the scan could not run, 3 some inputs failed.
    """
    from relgraph.commands.scanning import row_writer, scan_paths

    if (
        output
        and output.suffix.lower() not in (".csv", ".jsonl", ".json", ".txt")
        and output.is_file()
    ):
        raise InputError(f"{output} exists and is no table of verdicts: choose another --output")
    loaded, counts = _load_guard(guard, model, factory, weights, device), Counter[str]()
    by_suffix = output is not None and output.suffix.lower() in (".jsonl", ".json")
    passed_over: list[str] = []
    with _opened(output) as stream, redirect_stdout(sys.stderr):
        write = row_writer(
            stream, output_format == OutputFormat.JSONL if output_format else by_suffix
        )
        for row in scan_paths(loaded, inputs, passed_over):
            write(row)
            counts[row["status"]] += 1
    print(", ".join(f"{counts[s]} {s}" for s in ("clean", "flagged", "failed")), file=sys.stderr)
    if passed_over:
        named = ", ".join(passed_over[:_MOST_NAMED]) + ", ..." * (len(passed_over) > _MOST_NAMED)
        print(f"{len(passed_over)} passed over, as no images: {named}", file=sys.stderr)
    raise typer.Exit(Exit.SOME_FAILED if counts["failed"] else Exit(bool(counts["flagged"])))


@app.command()
def explain(
    guard: GuardFile,
    image: Annotated[Path, typer.Argument(help="An image file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .pdf or .svg.")] = Path(
        "explanation.png"
    ),
    graphml: Annotated[Path | None, typer.Option(help="Also write the graph here.")] = None,
    model: ModelFile = None,
    factory: Factory = None,
    weights: Weights = None,
    device: Device = "auto",
) -> None:
    """Draw one image's verdict: its heatmap, its graph, and its most unusual nodes."""
    from relgraph.commands.explaining import explain_image

    if output.suffix.lower() not in (".png", ".pdf", ".svg") or output.resolve() == image.resolve():
        raise InputError("--output must be a .png, .pdf or .svg, and not the image itself")
    loaded = _load_guard(guard, model, factory, weights, device)
    print(explain_image(loaded, loaded.read_image(image), output, graphml))


def _load_guard(
    guard: Path, model: Path | None, factory: str | None, weights: Path | None, device: str
) -> "Guard":
    from relgraph.commands.model_choice import choose_model
    from relgraph.guard import Guard

    with redirect_stdout(sys.stderr):  # a user's module may print
        return Guard.load(guard, choose_model(guard, model, factory, weights, device))


@contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    from relgraph.storage.atomic import atomic_path

    if path is None:
        yield sys.stdout
    else:
        with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            yield file


def main() -> None:
    try:
        app()
    except (RelgraphError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(Exit.UNUSABLE)
    except Exception:  # Python's own code 1 would read as "flagged"
        sys.excepthook(*sys.exc_info())
        sys.exit(Exit.UNUSABLE)
