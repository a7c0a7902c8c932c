"""The command line. Slow imports wait until their command runs, so help appears at once."""

import logging
import sys
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Annotated

import typer

from relgraph.commands.launching import launch
from relgraph.commands.options import ModelOptions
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
Timm = Annotated[str | None, typer.Option(help="The name of a timm model.")]
HuggingFace = Annotated[
    str | None, typer.Option(help="The name or folder of a transformers classifier.")
]
Rate = Annotated[
    float | None, typer.Option(help="The rate of false alarms. [default: the guard's]")
]
RateAmong = Annotated[
    str | None, typer.Option(help="Count it among `all` clean images, or the `correct` ones.")
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


@app.command()
def init(
    data: Annotated[Path | None, typer.Option(help="Class folders, or an .npz.")] = None,
    factory: Factory = None,
    weights: Weights = None,
    timm: Timm = None,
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
def fit(
    folder: Annotated[Path, typer.Argument(help="Held-out images, in class folders or not.")],
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("guard.safetensors"),
    model: Annotated[Path | None, typer.Option(help="The pipeline's model file.")] = None,
    factory: Factory = None,
    weights: Weights = None,
    timm: Timm = None,
    huggingface: HuggingFace = None,
    mean: Annotated[str | None, typer.Option(help="Such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, typer.Option(help="Such as 0.229,0.224,0.225.")] = None,
    resize: Annotated[int | None, typer.Option(help="The side that the network takes.")] = None,
    transform: Annotated[
        str | None, typer.Option(help="Steps as in a config: '[{kind: resize, size: 256}, ...]'.")
    ] = None,
    labels: Annotated[bool, typer.Option(help="Take subfolders for classes.")] = True,
    fpr: Annotated[float, typer.Option(help="The rate of false alarms.")] = 0.05,
    among: RateAmong = None,
    witness: Annotated[str, typer.Option(help="auto, trained, none or a timm name.")] = "auto",
    eps: Annotated[str | None, typer.Option(help="The threats' usual budget, as 8/255.")] = None,
    robust_witness: Annotated[
        str, typer.Option(help="One that flags alone: auto, true or false.")
    ] = "auto",
    certified: Annotated[
        bool, typer.Option(help="Train it so that images can be certified.")
    ] = False,
    max_images: Annotated[
        int | None, typer.Option(help="Use a sample of this many.", show_default="4000")
    ] = None,
    time_budget: Annotated[float | None, typer.Option(help="Stop after so many seconds.")] = None,
    check_accuracy: Annotated[bool, typer.Option(help="Refuse a model near chance.")] = True,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Make a guard from a model and a folder of images. After Ctrl-C, it resumes."""
    from relgraph.commands.fitting import fit_command

    options: dict[str, object] = {
        "mean": mean,
        "std": std,
        "resize": resize,
        "transform": transform,
        "fpr": fpr,
    }
    options |= {"labels": None if labels else "predicted", "among": among, "witness": witness}
    options |= {"eps": eps, "max_images": max_images, "time_budget": time_budget, "seed": seed}
    options |= {"robust_witness": robust_witness, "certified": certified}
    named = ModelOptions(model, factory, weights, timm, huggingface, device)
    fit_command(folder, named, output, options | {"check_accuracy": check_accuracy})


@app.command()
def scan(
    guard: GuardFile,
    inputs: Annotated[list[Path], typer.Argument(help="Images, folders, .npy or .npz files.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="[default: stdout]")] = None,
    output_format: Annotated[
        OutputFormat | None,
        typer.Option("--format", help="[default: by the output's suffix, or csv]"),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also a .html of the flagged files.")] = None,
    fpr: Rate = None,
    among: RateAmong = None,
    model: ModelFile = None,
    factory: Factory = None,
    weights: Weights = None,
    timm: Timm = None,
    huggingface: HuggingFace = None,
    device: Device = "auto",
) -> None:
    """Write a verdict for each image.

    Exit codes: 0 all clean, 1 some flagged, 2 the scan could not run, 3 some inputs failed.
    """
    from relgraph.commands.scanning import scan_command

    as_json = None if output_format is None else output_format == OutputFormat.JSONL
    named = ModelOptions(model, factory, weights, timm, huggingface, device)
    rate = {"fpr": fpr, "among": among}
    counts = scan_command(guard, named, inputs, output, as_json, report, rate)
    raise typer.Exit(Exit.SOME_FAILED if counts["failed"] else Exit(bool(counts["flagged"])))


@app.command()
def explain(
    guard: GuardFile,
    image: Annotated[Path, typer.Argument(help="An image file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .html, .png, .pdf or .svg.")
    ] = Path("explanation.png"),
    graphml: Annotated[Path | None, typer.Option(help="Also write the graph here.")] = None,
    model: ModelFile = None,
    factory: Factory = None,
    weights: Weights = None,
    timm: Timm = None,
    huggingface: HuggingFace = None,
    device: Device = "auto",
) -> None:
    """Show why one image gets its verdict, as a page or a picture."""
    from relgraph.commands.explaining import explain_command

    named = ModelOptions(model, factory, weights, timm, huggingface, device)
    print(explain_command(guard, named, image, output, graphml))


@app.command()
def evaluate(
    guard: GuardFile,
    images: Annotated[Path, typer.Argument(help="Clean images: a folder, an .npz or an .npy.")],
    attack: Annotated[
        list[str] | None,
        typer.Option(help="An attack to run, such as pgd or '{method: pgd, eps: 4/255}'."),
    ] = None,
    attacked: Annotated[
        list[Path] | None, typer.Option(help="Your own attacked copies of the images.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv of attacks.")
    ] = None,
    fpr: Rate = None,
    among: RateAmong = None,
    model: ModelFile = None,
    factory: Factory = None,
    weights: Weights = None,
    timm: Timm = None,
    huggingface: HuggingFace = None,
    device: Device = "auto",
) -> None:
    """Measure a guard on images that are new to it. --attack and --attacked may be repeated."""
    from relgraph.commands.evaluating import evaluate_command

    named = ModelOptions(model, factory, weights, timm, huggingface, device)
    rate = {"fpr": fpr, "among": among}
    print(evaluate_command(guard, named, images, attack or [], attacked or [], output, rate))


def main() -> None:
    logging.getLogger("relgraph.guard.inputs").addHandler(logging.StreamHandler())
    try:
        app()
    except (RelgraphError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(Exit.UNUSABLE)
    except Exception:  # Python's own code 1 would read as "flagged"
        sys.excepthook(*sys.exc_info())
        sys.exit(Exit.UNUSABLE)
