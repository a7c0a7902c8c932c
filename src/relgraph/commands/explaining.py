"""One image's verdict, drawn."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from relgraph.commands.model_choice import ModelOptions, load_guard
from relgraph.errors import InputError, UnsupportedModelError
from relgraph.graphs.collection import Graphs
from relgraph.graphs.extractor import GraphExtractor
from relgraph.guard.guard import Guard
from relgraph.report import drawing

_N_UNUSUAL = 10


def explain_command(
    guard: Path, model: ModelOptions, image: Path, output: Path, graphml: Path | None
) -> str:
    if output.suffix.lower() not in (".png", ".pdf", ".svg") or output.resolve() == image.resolve():
        raise InputError("--output must be a .png, .pdf or .svg, and not the image itself")
    loaded = load_guard(guard, model)
    return explain_image(loaded, loaded.read_image(image), output, graphml)


def explain_image(guard: Guard, image: Tensor, output: Path, graphml: Path | None = None) -> str:
    """Write the figure, and give its content as text."""
    verdict, extractor = guard.scan(image).iloc[0], guard.extractor.graphs
    image = guard.form.to_unit(image)
    graphs = extractor(image[None])
    normal, spread = guard.profile["mean"][verdict.prediction], guard.profile["spread"]
    degree = graphs.degree[0]
    deviations = (degree - normal) / spread
    unusual = np.argsort(-np.abs(deviations))[:_N_UNUSUAL]
    names = [_node_name(graphs, node) for node in unusual]
    title = (
        f"{'Flagged' if verdict.flagged else 'Not flagged'}: predicted class {verdict.prediction}, "
        f"p = {verdict.p_value:.3g} (flagged at {guard.fpr:g} or less)"
    )
    with drawing.styled():
        figure = Figure((12, 5.2), layout="constrained")
        figure.suptitle(title, size=13)
        axes = figure.subplot_mosaic("igu;hgu", width_ratios=[1, 2.6, 1.4])
        drawing.draw_image(axes["i"], image.clamp(0, 1).numpy(), "input")
        _draw_heatmap(axes["h"], extractor, image)
        colour = drawing.ATTACK_COLOUR if verdict.flagged else drawing.CLEAN_COLOUR
        drawing.draw_graph(axes["g"], graphs.edges(0), graphs.layout, colour)
        x, y = drawing.node_positions(graphs.layout, unusual).T
        axes["g"].scatter(x, y, s=22, c="black", zorder=3)
        axes["g"].set(
            title="strongest edges, with the unusual nodes marked", xlabel="nodes in each layer"
        )
        axes["u"].barh(range(len(unusual)), deviations[unusual], color=colour, tick_label=names)
        axes["u"].invert_yaxis()
        axes["u"].set(
            title="furthest from this class's normal", xlabel="degree, in standard deviations"
        )
        drawing.save_figure(figure, output)
    if graphml is not None:
        graphs.to_graphml(0, graphml)
    lines = [
        f"  {name}: degree {degree[node]}, normally {normal[node]:.1f} ± {spread[node]:.1f}"
        for name, node in zip(names, unusual, strict=True)
    ]
    return "\n".join([title, "Furthest from this class's normal:", *lines, f"Wrote {output}"])


def _node_name(graphs: Graphs, node: int) -> str:
    layer = int(graphs.layout.layer_of(node))
    return f"{drawing.layer_label(graphs.layout, layer)}[{node - graphs.layout.starts[layer]}]"


def _draw_heatmap(axes: Axes, extractor: GraphExtractor, image: Tensor) -> None:
    axes.set(xticks=[], yticks=[], frame_on=False)
    whole = GraphExtractor(extractor.model, "all", alpha=extractor.alpha, rule=extractor.rule)
    try:
        relevance = whole.input_relevance(image[None])[0]
    except UnsupportedModelError:
        axes.text(
            0.5, 0.5, "no heatmap: relevance has\nno rule for part of this model", ha="center"
        )
        return
    if relevance.size == image.numel():
        relevance = relevance.reshape(image.shape)
    heat = relevance.sum(0) if relevance.ndim == 3 else relevance.reshape(1, -1)
    limit = np.quantile(np.abs(heat), 0.995) + 1e-12
    axes.imshow(heat, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    axes.set_title("relevance (red: for, blue: against)")
