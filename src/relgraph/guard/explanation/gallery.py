"""A page of the most suspicious files of a scan, in bounded memory."""

import heapq
from collections import Counter
from pathlib import Path

import numpy as np

from relgraph.guard.assessment import FOREIGN
from relgraph.guard.explanation.page import render
from relgraph.guard.explanation.pixels import as_url, picture
from relgraph.guard.explanation.wording import class_name
from relgraph.guard.state import GuardState
from relgraph.settings import Json
from relgraph.storage.atomic import write_text

MOST_SHOWN, _SIDE = 300, 192


class Gallery:
    def __init__(self, guard: GuardState) -> None:
        self._guard, self._counts = guard, Counter[str]()
        self._cards, self._errors = list[tuple[float, int, Json]](), list[str]()

    def add(self, row: Json, image: np.ndarray | None) -> None:
        """`row` is as `relgraph scan` writes it, and `image` is on the scale [0, 1]."""
        self._counts[row["status"]] += 1
        name = row["file"] + ("" if row["index"] is None else f" [{row['index']}]")
        if row["status"] == "failed" and len(self._errors) < MOST_SHOWN:
            self._errors.append(f"{name}: {row['error']}")
        is_full = len(self._cards) == MOST_SHOWN
        if row["status"] == "flagged" and not (is_full and row["score"] <= self._cards[0][0]):
            assert image is not None
            names = (
                class_name(self._guard.class_names, row[k]) for k in ("prediction", "suggested")
            )
            card = row | {
                "file": name,
                "url": as_url(picture(image, _SIDE)),
                "predicted": next(names),
            }
            suggests = row["suggested"] != row["prediction"] and row["reason"] != FOREIGN
            card["suggested"] = next(names) if suggests else ""
            place = heapq.heapreplace if is_full else heapq.heappush
            place(self._cards, (row["score"], -self._counts.total(), card))

    def save(self, path: Path) -> None:
        cards = [card for *_, card in sorted(self._cards, reverse=True)]
        among = "clean" if self._guard.calibration.among == "all" else "correctly classified"
        values = {"cards": cards, "errors": self._errors, "counts": self._counts, "among": among}
        write_text(path, render("gallery.html", fpr=self._guard.detector.fpr, **values))
