"""An explanation as one figure."""

import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relgraph.guard.explanation.content import Content
from relgraph.guard.explanation.diagram import HEIGHT, WIDTH, Diagram
from relgraph.report.drawing import ATTACK_COLOUR, CLEAN_COLOUR, save_figure, styled


def save_picture(content: Content, path: Path) -> None:
    with styled():
        figure = Figure((11, 9), layout="constrained")
        cells = figure.add_gridspec(4, height_ratios=[1.2, 2.6, 1.5, 3.4])
        words, images, bars, graphs = (figure.add_subfigure(cells[row]) for row in range(4))
        colour = ATTACK_COLOUR if content.flagged else CLEAN_COLOUR
        words.text(0.01, 0.92, content.headline, size=18, weight="bold", color=colour, va="top")
        words.text(0.01, 0.58, "\n".join(content.sentences), size=11, va="top")
        pictures = content.pictures
        *frames, looks = images.subplots(
            1, len(pictures) + 1, width_ratios=[1] * len(pictures) + [1.7]
        )
        for axes, (caption, picture) in zip(frames, pictures.items(), strict=True):
            axes.imshow(picture)
            axes.set(title=caption, xticks=[], yticks=[], frame_on=False)
        _draw_looks(looks, content)
        _draw_contributions(bars.subplots(), content)
        graphs.supxlabel(textwrap.fill(content.left_out, 150), size=9)
        for index, diagram in enumerate(content.diagrams):
            _draw_diagram(graphs.add_subplot(1, 2, index + 1), diagram)
        save_figure(figure, path)


def _draw_looks(axes: Axes, content: Content) -> None:
    axes.set(title="Who says what", xticks=[], yticks=[], frame_on=False)
    axes.set_ylim(max(7, len(content.looks)), -0.7)
    for row, look in enumerate(content.looks):
        axes.text(0.03, row, look.title, size=10)
        colour, said = (
            "black" if look.agrees else ATTACK_COLOUR,
            f"{look.name} ({look.probability:.0%})",
        )
        axes.text(0.36, row, said, size=10, color=colour, in_layout=False)


def _draw_contributions(axes: Axes, content: Content) -> None:
    values = list(content.contributions.values())
    colours = [ATTACK_COLOUR if value > 0 else CLEAN_COLOUR for value in values]
    axes.bar_label(axes.barh(list(content.contributions), values, color=colours), fmt=" %+.1f ")
    axes.axvline(0, color="gray", linewidth=0.8)
    low, high = content.bar_range
    margin = 0.07 * (high - low)  # for the labels
    axes.set(xlim=(low - margin, high + margin), xticks=[], frame_on=False)
    axes.set_title(f"How much each kind of evidence added. {content.balance}")
    axes.invert_yaxis()


def _draw_diagram(axes: Axes, diagram: Diagram) -> None:
    axes.set(
        title=diagram.title, xlim=(0, WIDTH), ylim=(HEIGHT, 0), xticks=[], yticks=[], frame_on=False
    )
    for a, b, strength in diagram.edges:
        axes.plot(
            [a.x, b.x], [a.y, b.y], CLEAN_COLOUR, lw=0.4 + 2.4 * strength, alpha=0.15 + strength / 2
        )
    for node in diagram.nodes:
        fill = CLEAN_COLOUR if node.is_shared else "white"
        axes.scatter(node.x, node.y, 380, fill, edgecolors=CLEAN_COLOUR, zorder=3)
        ink = "white" if node.is_shared else "black"
        axes.text(node.x, node.y, str(node.channel), size=7, color=ink, ha="center", va="center")
    for index, (x, label) in enumerate(diagram.labels):
        axes.text(x, HEIGHT - 36 + 14 * (index % 2), label, size=8, ha="center")
