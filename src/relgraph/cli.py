"""The command line. Slow imports wait until their command runs, so help appears at once."""

import sys
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Annotated

import typer

from relgraph.commands.launching import launch
from relgraph.errors import RelgraphError
from relgraph.pipeline.cleaning import describe, remove, unused_artifacts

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
    from relgraph.commands.starter import write_starter_config

    write_starter_config(output, data, factory, weights, timm)
    print(f"Wrote {output}. Check `mean` and `std` in it, then: relgraph run", end="")
    print("" if output == Path("config.yaml") else f" --configfile {output}")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(context: typer.Context) -> None:
    """Run the workflow here, on ./config.yaml if there is one.

    Other options go to Snakemake, such as --configfile FILE, --cores 4 or --profile slurm.
    """
    launch(context.args)


@app.command()
def clean(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only show.")] = False,
) -> None:
    """Show what in results/store no config's results use, and remove that."""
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
    from relgraph.commands.scanning import scan_command

    as_json = None if output_format is None else output_format == OutputFormat.JSONL
    counts = scan_command(guard, (model, factory, weights, device), inputs, output, as_json)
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
    from relgraph.commands.explaining import explain_command

    print(explain_command(guard, (model, factory, weights, device), image, output, graphml))


def main() -> None:
    try:
        app()
    except (RelgraphError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(Exit.UNUSABLE)
    except Exception:  # Python's own code 1 would read as "flagged"
        sys.excepthook(*sys.exc_info())
        sys.exit(Exit.UNUSABLE)
