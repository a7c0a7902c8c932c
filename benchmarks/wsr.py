"""WSR's scoring beside a loop of scipy's Wasserstein distance."""

from functools import partial

import numpy as np
import torch
from scipy.stats import wasserstein_distance

from benchmarks.subjects import digits, trained_mlp
from benchmarks.timing import print_header, print_row, race
from relgraph import GraphExtractor
from relgraph.attacks.checked import run_attack
from relgraph.attacks.methods.gradient import Fgsm
from relgraph.detectors.evidence.inputs import Examples, Measured
from relgraph.detectors.paper.wsr import Wsr2


def scoring() -> None:
    model, (images, labels) = trained_mlp(), digits()
    attacked = run_attack(Fgsm(eps=0.1), model, images, labels)
    graphs = GraphExtractor(model)(torch.cat([images, attacked.images[attacked.success]]))
    degree, predictions = graphs.degree, graphs.prediction
    attacks = (np.arange(len(graphs)) >= len(images)).astype(int)
    fitted = Wsr2().fit(
        Examples(degree, predictions, predictions, attacks > 0, attacks, attacks, 10), 0
    )
    sets = [degree[(attacks == kind) & (predictions == predictions[0])] for kind in (0, 1)]
    nodes = np.flatnonzero(fitted["nodes"][predictions[0]])

    def loop() -> object:
        return [wasserstein_distance(degree[:1, j], own[:, j]) for own in sets for j in nodes]

    print_header("WSR, batch", "ms per input", "a loop of scipy ÷ ours")
    for size in (256, 1):
        ours = partial(Wsr2().score, Measured(degree[:size], predictions[:size]), fitted)
        times = race({"ours": ours, "scipy": loop})
        print_row(
            size, 1000 * times["ours"] / size, f"{size * times['scipy'] / times['ours']:.0f}×"
        )
