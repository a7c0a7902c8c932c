"""DeepFool and CW beside torchattacks' own."""

import torch
import torchattacks
from torch import nn

from benchmarks.subjects import DEVICE, digits, trained_cnn, trained_mlp
from benchmarks.timing import once, print_header, print_row
from relgraph import Attack
from relgraph.attacks.checked import judge
from relgraph.attacks.methods.carlini_wagner import CarliniWagner
from relgraph.attacks.methods.deepfool import DeepFool
from relgraph.attacks.threat import Norm, Threat

_LEAST_IMAGES = 8


def against_torchattacks() -> None:
    print_header(
        "attack", "batch", "success, ours / theirs", "L2 where both succeed", "their time ÷ ours"
    )
    for model_name, model in (("MLP", trained_mlp()), ("small CNN", trained_cnn())):
        for name, ours, theirs in [
            ("DeepFool", DeepFool(), torchattacks.DeepFool(model)),
            ("CW", CarliniWagner(), torchattacks.CW(model, c=10, steps=1000, lr=0.05)),
        ]:
            for size in (1, 256):
                print_row(f"{name}, {model_name}", size, *_compare(model, size, ours, theirs))


def _compare(model: nn.Module, size: int, ours: Attack, theirs: torchattacks.attack.Attack) -> list:
    images, labels = (column[: max(size, _LEAST_IMAGES)] for column in digits())
    batches = list(zip(images.to(DEVICE).split(size), labels.to(DEVICE).split(size), strict=True))
    made: list[torch.Tensor] = []
    times = [
        once(lambda run=run: made.append(torch.cat([run(*b).detach().cpu() for b in batches])))
        for run in (lambda *batch: ours.perturb(model, *batch), theirs)
    ]
    outcomes = [judge(Threat(), model, images, copies, labels, "the copies") for copies in made]
    both = outcomes[0].success & outcomes[1].success
    success = " / ".join(f"{o.success.sum() / o.source_correct.sum():.0%}" for o in outcomes)
    sizes = " / ".join(f"{o.sizes[Norm.L2][both].mean():.2f}" for o in outcomes)
    return [success, sizes, f"{times[1] / times[0]:.1f}×"]
