"""Prints docs/api.md, from the docstrings of the public names."""

from pathlib import Path

import griffe

import relgraph

HEAD = """# API reference

These names are fixed: a program that uses them keeps working, or
[CHANGELOG.md](../CHANGELOG.md) gives the step to take. This page is generated from their docstrings
by `python docs/make_api.py > docs/api.md`."""
# What the public names take and return.
RELATED = [
    "guard.summary.Summary",
    "guard.module.Guarded",
    "guard.drift.Drift",
    "guard.explanation.explanation.Explanation",
    "attacks.store.AdversarialSet",
    "graphs.layout.Layout",
    "detectors.evidence.inputs.Reference",
    "detectors.evidence.inputs.Measured",
    "detectors.evidence.inputs.Examples",
]
# Shared between relgraph's own modules, and free to change.
INTERNAL = {
    "Guard": {"assemble", "calibration", "layout", "profile", "given_model"},
    "GraphExtractor": {"extract", "batch_size", "device"},
    "Graphs": {"device", "outer_edge_lists"},
    "Reference": {"first"},
    "Layout": {"by_layer"},
}


def describe(name: str, item: griffe.Object | griffe.Alias, level: int) -> list[str]:
    """A heading, a signature if it can be called, and the docstring."""
    blocks = [f"{'#' * level} `{name}`"]
    if item.is_function or name == "GraphExtractor":
        called = item if item.is_function else item.members["__init__"]
        parameters = list(map(_parameter, called.parameters))
        if "*" in (marks := [p.kind.name == "keyword_only" and "*" for p in called.parameters]):
            parameters.insert(marks.index("*"), "*")
        parameters = [text for text in parameters if text not in ("self", "cls")]
        returns = f" -> {called.returns}" if item.is_function else ""
        line = f"{name}({', '.join(parameters)}){returns}"
        if len(line) > 96:
            line = f"{name}(\n    " + ",\n    ".join(parameters) + f",\n){returns}"
        blocks.append(f"```text\n{line}\n```")
    return [*blocks, item.docstring.value]


def _parameter(parameter: griffe.Parameter) -> str:
    annotation = f": {parameter.annotation}" if parameter.annotation else ""
    return parameter.name + annotation + (f" = {parameter.default}" if parameter.default else "")


def page() -> str:
    package = griffe.load("relgraph", search_paths=[Path(relgraph.__file__).parents[1]])
    blocks = [HEAD]
    for path in (*relgraph.__all__, *RELATED):
        item, name = package[path], path.rpartition(".")[2]
        blocks += describe(name, item, 2)
        for key, member in item.all_members.items() if item.is_class else ():
            is_hidden = key in INTERNAL.get(name, ()) or (key[0] == "_" and key != "__getitem__")
            if member.docstring and not is_hidden:
                blocks += describe(f"{name}.{key}", member, 3)
    return "\n\n".join(blocks)


if __name__ == "__main__":
    print(page())
