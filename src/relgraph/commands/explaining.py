"""One image's verdict, explained."""

from pathlib import Path

from relgraph.commands.model_choice import load_guard
from relgraph.commands.options import ModelOptions
from relgraph.errors import InputError
from relgraph.guard.explanation.explanation import PAGES, PICTURES


def explain_command(
    guard: Path, model: ModelOptions, image: Path, output: Path, graphml: Path | None
) -> str:
    if output.suffix.lower() not in PAGES + PICTURES or output.resolve() == image.resolve():
        raise InputError("--output must be a .html, .png, .pdf or .svg, and not the image itself")
    explanation = load_guard(guard, model).explain(image)
    if graphml is not None:
        if explanation.graph is None:
            raise InputError("this model has no graph to write: leave --graphml out")
        explanation.graph.to_graphml(0, graphml)
    explanation.save(output)
    return f"{explanation}\nWrote {output}"
