"""python -m benchmarks.lid results/NAME: why LID and multiLID differ from their published figures.

Each row takes one more step from our `lid` towards the protocol of multiLID's published code. All
of it stays inside the fit part, and each detector is fitted on the tested attack.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import print_header, print_row
from relgraph import load_model
from relgraph.attacks.checked import images_and_labels, run_attack
from relgraph.attacks.methods.deepfool import DeepFool
from relgraph.attacks.methods.gradient import Fgsm, Pgd
from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.graphs.collection import layer_activations
from relgraph.graphs.tracing.activations import ActivationRecorder
from relgraph.runtime.features import WeightedLayers
from relgraph.storage.tables import MemoryTable

_K, _BATCH = 20, 100
_ATTACKS = {
    "FGSM 8/255": Fgsm(),
    "PGD 8/255": Pgd(),
    "PGD 2/255": Pgd(eps=2 / 255),
    "DeepFool": DeepFool(),
}


def _channel_means(model: torch.nn.Module, images: torch.Tensor) -> list[np.ndarray]:
    return layer_activations(MemoryTable(ActivationRecorder(model)(images)))


def _whole_maps(model: torch.nn.Module, images: torch.Tensor) -> list[np.ndarray]:
    with WeightedLayers(len(images)) as layers:
        logits = model(images)
    return [values.flatten(1).numpy() for values in (*(f.inputs for f in layers.found[1:]), logits)]


# Its title, what is kept of a layer, the reference's size (None for the own batch), and the forest.
_ROWS = [
    ("LID on channel means, 2,000 references", _channel_means, 2000, False),
    ("multiLID on channel means, 2,000 references", _channel_means, 2000, True),
    ("multiLID on channel means, 100 references", _channel_means, _BATCH, True),
    ("multiLID on whole feature maps, 100 references", _whole_maps, _BATCH, True),
    ("the same, among the clean sources of its own batch", _whole_maps, None, True),
]


def _nearest(layer: np.ndarray, sources: np.ndarray, reference: np.ndarray | None) -> np.ndarray:
    if reference is not None:
        distances = torch.cdist(torch.from_numpy(layer), torch.from_numpy(reference))
        return distances.topk(_K, largest=False).values.numpy()
    # The nearest is dropped, because for a clean image that is the image itself.
    batches = np.array_split(np.arange(len(layer)), len(layer) // _BATCH)
    return np.vstack([np.sort(cdist(layer[b], sources[b]))[:, 1 : _K + 1] for b in batches])


def _features(layers: list, sources: list, reference: list | None, is_multi: bool) -> np.ndarray:
    nearest = map(_nearest, layers, sources, reference or [None] * len(layers))
    rates = [np.log(each[:, -1:] / each) for each in nearest]
    return np.hstack(rates if is_multi else [_K / each.sum(1, keepdims=True) for each in rates])


def _auroc(clean: np.ndarray, attacked: np.ndarray, is_multi: bool) -> float:
    cut, learner = 2 * len(clean) // 3, RandomForestClassifier(100, random_state=0)
    learner = learner if is_multi else make_pipeline(StandardScaler(), LogisticRegression())
    learner.fit(np.vstack([clean[:cut], attacked[:cut]]), np.repeat([0, 1], cut))
    scores = learner.predict_proba(np.vstack([clean[cut:], attacked[cut:]]))[:, 1]
    return roc_auc_score(np.repeat([0, 1], len(clean) - cut), scores)


def ladder(folder: Path) -> None:
    model, dataset = load_model(folder / "model.safetensors"), Dataset(folder / "dataset.zip")
    images, labels = images_and_labels(dataset.where("part", Part.FIT))
    outcomes = [run_attack(attack, model, images, labels) for attack in _ATTACKS.values()]
    print_header("AUROC", *_ATTACKS)
    for title, observe, size, is_multi in _ROWS:
        layers = partial(observe, model)
        reference = size and layers(images_and_labels(dataset.reference.select(slice(size)))[0])
        cells = []
        for outcome in outcomes:
            sides = layers(images[outcome.success]), layers(outcome.images[outcome.success])
            features = (_features(side, sides[0], reference, is_multi) for side in sides)
            cells.append(f"{_auroc(*features, is_multi):.2f}")
        print_row(title, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.lid", description=__doc__)
    parser.add_argument("folder", type=Path, help="of an experiment")
    ladder(parser.parse_args().folder)
