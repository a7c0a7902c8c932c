"""python -m benchmarks.budget results/NAME...: the fit part's AUROC for each `max_edges`."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.subjects import DEVICE
from benchmarks.timing import print_header, print_row
from relgraph import GraphExtractor, load_model, open_attack
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.graphs.selection.groups import budgets
from relgraph.graphs.selection.kept import KeptEdges

BUDGETS = [2**11, 2**13, 2**15, 2**17, 2**19]
_MOST_PER_ATTACK = 120


@torch.no_grad()
def degrees(extractor: GraphExtractor, images: np.ndarray) -> np.ndarray:
    """As (budgets, images, nodes), from one pass of relevance."""
    parts, size = [], extractor.batch_size(images.shape[1:])
    for start in range(0, len(images), size):
        trace = extractor.trace(batch := images[start : start + size])
        counts = [budgets(trace.network, None, budget) for budget in BUDGETS]
        kept = [KeptEdges.empty(len(batch), trace.network.layout.n_nodes, sum(c)) for c in counts]
        for at, group in enumerate(extractor.groups(trace)):
            for own, room in zip(counts, kept, strict=True):
                extractor.selector.fill([replace(group, budget=own[at])], room)
        parts.append([room.degree.numpy() for room in kept])
    return np.concatenate(parts, 1)


def aurocs(folder: Path) -> list[str]:
    """Of one regression on all attacks, out of fold, as the mean over the attacks."""
    extractor = GraphExtractor(load_model(folder / "model.safetensors").to(DEVICE), "all")
    clean = Dataset(folder / "dataset.zip").where("part", Part.FIT)
    found, sources = [degrees(extractor, clean.read("image"))], [clean.read("source_id")]
    for copies in map(open_attack, sorted((folder / "attacks").iterdir())):
        rows = np.flatnonzero(copies.part == Part.FIT)[:_MOST_PER_ATTACK]
        found.append(degrees(extractor, copies.images[rows]))
        sources.append(copies.source_id[rows])
    attack = np.repeat(np.arange(len(sources)), list(map(len, sources)))
    learner = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500))
    folds = {"cv": GroupKFold(4), "groups": np.concatenate(sources), "method": "decision_function"}
    cells = []
    for features in np.concatenate(found, 1):
        scores = cross_val_predict(learner, features.astype(np.float32), attack > 0, **folds)
        pairs = (np.isin(attack, (0, each)) for each in range(1, len(sources)))
        cells.append(f"{np.mean([roc_auc_score(attack[r] > 0, scores[r]) for r in pairs]):.3f}")
    return cells


if __name__ == "__main__":
    print_header("`max_edges`", *(f"{budget:,}" for budget in BUDGETS))
    for folder in map(Path, sys.argv[1:]):
        print_row(folder.name, *aurocs(folder))
