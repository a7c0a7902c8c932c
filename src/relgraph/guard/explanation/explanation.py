"""One image's verdict, with all that led to it."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from relgraph.detectors.fitted import FittedDetector
from relgraph.errors import InputError
from relgraph.graphs.collection import Graphs
from relgraph.guard.assessment import FOREIGN, Assessment
from relgraph.guard.explanation import paths
from relgraph.guard.explanation.content import Content, Look
from relgraph.guard.explanation.diagram import Diagram, nodes_of
from relgraph.guard.explanation.maps import Maps
from relgraph.guard.explanation.page import explanation_page
from relgraph.guard.explanation.picture import save_picture
from relgraph.guard.explanation.wording import because, class_name
from relgraph.guard.state import GuardState
from relgraph.settings import Json
from relgraph.storage.atomic import write_text

PAGES, PICTURES = (".html", ".htm"), (".png", ".pdf", ".svg")


class Explanation:
    """What `Guard.explain` gives. Printing it gives the verdict in words."""

    def __init__(self, guard: GuardState, detector: FittedDetector, image: Tensor) -> None:
        self._guard, self._detector, self._image = guard, detector, image
        self._found, self._maps = (
            Assessment(guard.extractor, detector, image),
            Maps(guard.extractor, image),
        )
        self.verdict: Json = {name: row.tolist()[0] for name, row in self._found.columns().items()}
        """As a row of `Guard.scan`."""
        added = self._found.contributions(np.arange(1))
        self.contributions = {kind: float(values[0]) for kind, values in added.items()}
        """What each kind of evidence adds to the score of a usual clean image."""

    def save(self, path: str | Path) -> None:
        """Write one self-contained .html page, or a .png, .pdf or .svg."""
        if (suffix := (path := Path(path)).suffix.lower()) in PAGES:
            nodes = [node.number for diagram in self._content.diagrams for node in diagram.nodes]
            write_text(
                path, explanation_page(self._content, self._maps.of_nodes(sorted(set(nodes))))
            )
        elif suffix in PICTURES:
            save_picture(self._content, path)
        else:
            raise InputError(
                f"an explanation is saved as .html, .png, .pdf or .svg, not as {path.name}"
            )

    @cached_property
    def graph(self) -> Graphs | None:
        """The image's whole relevance graph, where the model has one."""
        return (
            None
            if self._guard.layout is None
            else self._guard.extractor.graphs.extract(self._image)
        )

    def __str__(self) -> str:
        added = ", ".join(f"{kind} {value:+.1f}" for kind, value in self.contributions.items())
        return "\n".join([self._headline, *self._sentences, f"Added to the score: {added}."])

    @property
    def _headline(self) -> str:
        if not self.verdict["flagged"]:
            return "Not flagged: no sign of an attack"
        if self.verdict["reason"] == FOREIGN:
            return f"Flagged: {FOREIGN}"
        return "Flagged: do not trust this prediction"

    @property
    def _sentences(self) -> list[str]:
        verdict, detector = self.verdict, self._detector
        predicted, suggested = (self._name(verdict[key]) for key in ("prediction", "suggested"))
        sentences = [f"The model says “{predicted}”."]
        if verdict["flagged"] and verdict["reason"] != FOREIGN:
            is_other = verdict["suggested"] != verdict["prediction"]
            sentences[0] += (
                f" The likeliest true class is “{suggested}”."
                if is_other
                else " It may still be right."
            )
        if verdict["reason"]:
            lead = "The main reason is that" if verdict["flagged"] else "However,"
            sentences.append(f"{lead} {because(verdict['reason'])}.")
        count = int((detector.calibration >= verdict["score"]).sum())
        return [
            *sentences,
            f"{count or 'None'} of {len(detector.calibration)} clean images scored as high "
            f"(p = {verdict['p_value']:.2g}; it is flagged at {detector.fpr:g} or less).",
        ]

    @cached_property
    def _content(self) -> Content:
        verdict, heatmap = self.verdict, self._maps.whole()
        return Content(
            verdict["flagged"],
            self._headline,
            self._sentences,
            self._image[0].numpy(),
            heatmap,
            self._looks(),
            dict(sorted(self.contributions.items(), key=lambda item: -item[1])),
            self._detector.threshold - (verdict["score"] - sum(self.contributions.values())),
            *self._diagrams(),
        )

    def _looks(self) -> list[Look]:
        further, views = self._found.further_logits, self._guard.extractor.views
        found = [("The model", torch.from_numpy(self._found.logits[0]))]
        found += [("The witness", logits) for logits in further.get("witness", [[]])[0]]
        found += [("The robust witness", z) for z in further.get("robust-witness", [[]])[0]]
        for kind in further.keys() & {"occlusion", "grad-cam"}:
            found.append(("Region hidden", further[kind][0, 0]))
        if "views" in further:
            found += [
                (f"View: {v.kind}", z) for v, z in zip(views, further["views"][0], strict=True)
            ]
        tops = [(title, logits.softmax(0).max(0)) for title, logits in found]
        return [
            Look(title, self._name(int(top)), float(chance), int(top) == self.verdict["prediction"])
            for title, (chance, top) in tops
        ]

    def _diagrams(self) -> tuple[list[Diagram], str]:
        """With a note on what they leave out."""
        if self.graph is None:
            return [], "Relevance has no rules for this model's last layers, so it has no graph."
        layout, edges, start = self.graph.layout, self.graph.edges(0), self.verdict["prediction"]
        own = paths.Paths.of(edges, layout).strongest(layout, start, paths.NODES_SHOWN)
        drawn = [("This image", own)]
        if usual := paths.usual_for(self._guard.profile, start):
            title = f"Usual for “{self._name(start)}” (clean images: {usual[1]})"
            drawn.append((title, usual[0].strongest(layout, start, paths.NODES_SHOWN)))
        shared = set.intersection(*(nodes_of(each, start) for _, each in drawn))
        count = paths.n_layers(layout)
        note = (
            f"Drawn are {len(own.share)} of the graph's {len(edges[0]):,} edges, in the last "
            f"{count} of its {len(layout.sizes)} layers. They carry "
            f"{own.share.sum() / (count - 1):.0%} of the relevance on those layers' edges. "
        )
        if usual:
            note += "A filled node is on both sides, and a hollow one on one side only."
        else:
            note += "The guard keeps no usual graph for this class."
        return [Diagram.of(title, each, start, layout, shared) for title, each in drawn], note

    def _name(self, label: int) -> str:
        return class_name(self._guard.class_names, label)
