"""Reading a config file strictly, where Snakemake would guess or show a traceback."""

from collections.abc import Hashable
from pathlib import Path

import yaml

from relgraph.errors import InputError
from relgraph.settings import Json


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _problem(f"the key {key.value!r} is given twice", key)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        text = super().construct_scalar(node)
        is_whole = node.tag.endswith(":int")
        if is_whole and (
            ":" in text or (text.startswith("0") and text.isdecimal() and text.strip("0"))
        ):
            raise _problem(
                f"YAML would read {text} in base 8 or 60: write the plain number, or quote it", node
            )
        return text


def _problem(message: str, node: yaml.Node) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=node.start_mark)


def read_config(path: Path) -> Json:
    try:
        with path.open(encoding="utf-8") as file:  # as Snakemake reads it
            content = yaml.load(file, _StrictLoader)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8: save it in that encoding") from None
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read the config {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` pairs, such as `experiments:`")
    return content
