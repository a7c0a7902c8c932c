"""What the report's figures and `relgraph explain` both draw."""

import io
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from relgraph.graphs.export import EdgeArrays
from relgraph.graphs.layout import Layout
from relgraph.storage.atomic import atomic_path

CLEAN_COLOUR, ATTACK_COLOUR = "#1f6fb2", "#d1495b"
WIDTH = 10
"""Of the report's figures, in inches."""
_EDGES_DRAWN = 600
_LABELLED_LAYERS = 12

STYLE: Any = {
    "text.parse_math": False,  # users' names stay text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def styled() -> AbstractContextManager[None]:
    return mpl.rc_context(STYLE)


def render(figure: Figure, image_format: str, dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    undated = {"CreationDate": None} if image_format == "pdf" else None
    figure.savefig(buffer, format=image_format, dpi=dpi, metadata=undated)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(render(figure, path.suffix[1:].lower(), dpi=150))


def draw_image(axes: Axes, image: np.ndarray, title: str) -> None:
    pixels = image[:3].transpose(1, 2, 0) if len(image) >= 3 else image[0]
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set(title=title, xticks=[], yticks=[], frame_on=False)


def node_positions(layout: Layout, nodes: np.ndarray) -> np.ndarray:
    """Input on the left and classes on the right, each layer spread over the same height."""
    layers = layout.layer_of(nodes)
    heights = (nodes - layout.starts[layers] + 0.5) / np.array(layout.sizes)[layers]
    return np.stack([len(layout.sizes) - 1 - layers, 1 - heights], axis=-1)


def draw_graph(axes: Axes, edges: EdgeArrays, layout: Layout, colour: str) -> None:
    """The strongest edges of each layer, darker for more relevance."""
    source, target, relevance = edges
    layers = layout.layer_of(source)
    per_layer = max(8, _EDGES_DRAWN // max(1, len(np.unique(layers))))
    for layer in np.unique(layers):
        drawn = np.flatnonzero(layers == layer)
        drawn = drawn[np.argsort(relevance[drawn])[-per_layer:]]
        ends = node_positions(layout, np.stack([source[drawn], target[drawn]], axis=1))
        alphas = 0.1 + 0.7 * relevance[drawn] / relevance[drawn].max()
        axes.add_collection(LineCollection(list(ends), colors=colour, alpha=alphas, linewidths=0.6))
    n_layers = len(layout.sizes)
    ticks = np.unique(
        np.linspace(0, n_layers - 1, min(n_layers, _LABELLED_LAYERS)).round().astype(int)
    )
    axes.set(xlim=(-0.1, n_layers - 0.9), ylim=(0, 1), yticks=[])
    axes.set_xticks(ticks, [str(layout.sizes[n_layers - 1 - tick]) for tick in ticks], fontsize=7)
    axes.spines[["left", "bottom"]].set_visible(False)


def layer_label(layout: Layout, layer: int) -> str:
    name = "classes" if layer == 0 else layout.names[layer].removeprefix("network.")
    return f"module {name}" if name.isdecimal() else name
