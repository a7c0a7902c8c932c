"""Attacks, `Guard.fit` and `Guard.scan`, in forward passes. Nothing is downloaded."""

import torch
from torchvision import models

from benchmarks.subjects import DEVICE, digits, photos, trained_cnn, trained_mlp
from benchmarks.timing import once, print_header, print_row, race
from relgraph import Guard
from relgraph.attacks.methods.carlini_wagner import CarliniWagner
from relgraph.attacks.methods.deepfool import DeepFool
from relgraph.attacks.methods.gradient import Pgd


def in_passes() -> None:
    print_header("work", "images", "s", "forward passes for each image")
    images, labels = (column[:512].to(DEVICE) for column in digits())
    _attacks("small CNN", trained_cnn(), images[:256], labels[:256])
    for name, model in (("MLP", trained_mlp()), ("small CNN", trained_cnn())):
        _guard(name, model, images, labels)
    if DEVICE != "cpu":
        resnet = models.resnet18(num_classes=10).eval().to(DEVICE)
        crops = photos(32, 224).to(DEVICE)
        _attacks("ResNet-18", resnet, crops, resnet(crops).argmax(1))


def _attacks(name: str, model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    for attack in (Pgd(eps=0.1), DeepFool(), CarliniWagner()):
        seconds = race({"": lambda own=attack: own.perturb(model, images, labels).cpu()}, 0, 1)[""]
        _print(f"{type(attack).__name__}, {name}", model, images, seconds)


def _guard(name: str, model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    guards = []
    seconds = once(lambda: guards.append(Guard.fit(model, images, labels, progress=False)))
    _print(f"Guard.fit, {name}", model, images, seconds)
    _print(f"Guard.scan, {name}", model, images, race({"": lambda: guards[0].scan(images)}, 1)[""])


def _print(work: str, model: torch.nn.Module, images: torch.Tensor, seconds: float) -> None:
    forward = race({"": torch.no_grad()(lambda: model(images).cpu())}, 0.3)[""]
    print_row(work, len(images), seconds, round(seconds / forward))
