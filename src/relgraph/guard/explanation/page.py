"""The self-contained pages: one verdict's explanation, and a gallery of flagged files."""

from collections.abc import Mapping
from functools import cache

import jinja2
import numpy as np

from relgraph.guard.explanation import diagram
from relgraph.guard.explanation.content import SIDE, Content
from relgraph.guard.explanation.pixels import as_url, with_heat
from relgraph.guard.explanation.wording import because


def explanation_page(content: Content, node_maps: Mapping[int, np.ndarray]) -> str:
    return render(
        "explanation.html",
        content=content,
        pictures={caption: as_url(made, True) for caption, made in content.pictures.items()},
        node_maps={
            node: as_url(with_heat(content.image, cells, SIDE)) if cells.any() else None
            for node, cells in node_maps.items()
        },
        width=diagram.WIDTH,
        height=diagram.HEIGHT,
    )


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(because=because, **values)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__)
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
