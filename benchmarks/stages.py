"""The other stages and interfaces, each beside its peer.

python benchmarks/stages.py [wsr | attacks | store | guard]...
"""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torchattacks
from PIL import Image
from scipy.stats import wasserstein_distance
from subjects import digits, trained_cnn, trained_mlp
from timing import print_header, print_row, race

from relgraph import GraphExtractor, Guard, open_graphs
from relgraph.attacks.carlini_wagner import CarliniWagner
from relgraph.attacks.checked import judge, run_attack
from relgraph.attacks.deepfool import DeepFool
from relgraph.attacks.gradient import Fgsm
from relgraph.detectors.inputs import Examples, Measured
from relgraph.detectors.wsr import Wsr2
from relgraph.graphs.store import GRAPH_STORE, stored_columns
from relgraph.guarding.scanning import row_writer, scan_paths
from relgraph.storage.writer import write_shard


def wsr():
    model, (images, labels) = trained_mlp(), digits()
    attacked = run_attack(Fgsm(eps=0.1), model, images, labels)
    graphs = GraphExtractor(model)(torch.cat([images, attacked.images[attacked.success]]))
    attacks = (np.arange(len(graphs)) >= len(images)).astype(int)
    examples = Examples(graphs.degree, graphs.prediction, graphs.prediction, attacks, attacks, 10)
    fitted, batch = Wsr2().fit(examples, 0), Measured(graphs.degree[:256], graphs.prediction[:256])
    sets = [
        graphs.degree[(attacks == kind) & (graphs.prediction == batch.predictions[0])]
        for kind in (0, 1)
    ]
    nodes = np.flatnonzero(fitted["nodes"][batch.predictions[0]])
    times = race(
        {
            "ours": lambda: Wsr2().score(batch, fitted),
            "scipy": lambda: [
                wasserstein_distance(batch.features[:1, j], s[:, j]) for s in sets for j in nodes
            ],
        }
    )
    print_header("WSR, ms per input", "a loop of scipy ÷ ours")
    print_row(1000 * times["ours"] / 256, f"{256 * times['scipy'] / times['ours']:.0f}×")


def attacks():
    print_header(
        "attack", "model", "success, ours / theirs", "L2 where both succeed", "their time ÷ ours"
    )
    for model_name, model, count in (("MLP", trained_mlp(), 256), ("small CNN", trained_cnn(), 48)):
        images, labels = (column[:count] for column in digits())
        for name, ours, theirs in [
            ("DeepFool", DeepFool(), torchattacks.DeepFool(model)),
            ("CW", CarliniWagner(), torchattacks.CW(model, c=10, steps=1000, lr=0.05)),
        ]:
            compare_attack(name, model_name, model, images, labels, ours, theirs)


def compare_attack(name, model_name, model, images, labels, ours, theirs):
    made = {}
    times = race(
        {
            "ours": lambda: made.update(ours=ours.perturb(model, images, labels)),
            "theirs": lambda: made.update(theirs=theirs(images, labels).detach()),
        },
        seconds=0,
        least_rounds=1,
    )
    outcomes = [judge(model, images, made[side], labels, side) for side in ("ours", "theirs")]
    both = outcomes[0].success & outcomes[1].success
    success = " / ".join(f"{o.success.sum() / o.source_correct.sum():.0%}" for o in outcomes)
    sizes = " / ".join(f"{o.l2[both].mean():.2f}" for o in outcomes)
    print_row(name, model_name, success, sizes, f"{times['theirs'] / times['ours']:.1f}×")


def store():
    print_header("graph store", "writing ÷ extracting", "reading it all ÷ extracting")
    for name, model in (("MLP", trained_mlp()), ("small CNN", trained_cnn())):
        with TemporaryDirectory() as folder:
            times = time_store(
                GraphExtractor(model, "all"), digits()[0][:1024], Path(folder) / "0.zip"
            )
        print_row(name, *(f"{times[kind] / times['extract']:.2f}×" for kind in ("write", "read")))


def time_store(extractor, images, path):
    graphs = extractor(images)
    columns = stored_columns(graphs)

    def write():
        with write_shard(path, GRAPH_STORE, {"layout": graphs.layout.to_dict()}) as shard:
            shard.append(columns)

    def read():
        table = open_graphs(path).table
        return [table.read(name) for name in table.columns]

    return race(
        {"extract": lambda: stored_columns(extractor(images)), "write": write, "read": read}, 0
    )


def guard():
    print_header(
        "guard", "scan, ms per image", "one image, ms", "scan ÷ its graphs", "PNG files ÷ tensors"
    )
    for name, model, count in (("MLP", trained_mlp(), 1024), ("small CNN", trained_cnn(), 128)):
        images, labels = digits()
        fitted = Guard.fit(
            model,
            images[-300:],
            labels[-300:],
            attacks=[{"method": "fgsm", "eps": 0.2}],
            progress=False,
        )
        with TemporaryDirectory() as folder:
            times = time_guard(fitted, images[:count], Path(folder))
        ratios = times["scan"] / times["graphs"], times["files"] / times["scan"]
        print_row(
            name, 1000 * times["scan"] / count, 1000 * times["one"], *(f"{r:.2f}×" for r in ratios)
        )


def time_guard(fitted, images, folder):
    for index, image in enumerate(images):
        Image.fromarray((image[0] * 255).round().byte().numpy()).save(folder / f"{index}.png")
    analyser = fitted.contents.screen.analyser
    rivals = {
        "scan": lambda: fitted.scan(images),
        "one": lambda: fitted.scan(images[:1]),
        "graphs": lambda: [len(analyser.extractor(images)) for _ in range(1 + len(analyser.views))],
        "files": lambda: list(map(row_writer(io.StringIO(), False), scan_paths(fitted, [folder]))),
    }
    return race(rivals, 0)


if __name__ == "__main__":
    torch.manual_seed(0)
    for part in sys.argv[1:] or ["wsr", "attacks", "store", "guard"]:
        globals()[part]()
