"""Running the stages directly, without Snakemake."""

import io
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

from relgraph import Guard, plugins
from relgraph.data.store import Dataset
from relgraph.detectors.built_in import DETECTORS
from relgraph.detectors.evidence.sets import InputSet
from relgraph.pipeline.stages.dataset import prepare_dataset
from relgraph.pipeline.stages.model import prepare_model
from relgraph.pipeline.stages.parameters import PrepareDataset, PrepareModel
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import seeded
from relgraph.storage.tables import SideBySide

QUICK = {
    "attacks": [{"method": "fgsm", "eps": 0.15}],
    "views": ["blur", "noise"],
    "witness": None,
    "progress": False,
}


@cache
def digits():
    """scikit-learn's 1,797 digits of 8×8 pixels, as uint8 NHW, and their labels."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))  # they come sorted by writer
    return (data.images[order] * 255 / 16).round().astype(np.uint8), data.target[order]


@cache
def digit_model(n_classes=10):
    """A trained model, with images that it has not seen and their labels."""
    pixels, labels = digits()
    images, labels = torch.from_numpy(pixels)[:, None] / 255, torch.from_numpy(labels) % n_classes
    with seeded(0):
        model = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
            nn.Linear(128, 48), nn.ReLU(), nn.Linear(48, n_classes),
        )  # fmt: skip
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        for rows in torch.randint(700, (200, 64)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    return model.eval().requires_grad_(False), images[700:], labels[700:]


def make_dataset(folder, path=None, trains=True, seed=0, downloads=None, **settings):
    output = folder / "out" / "dataset.zip"
    locations = {"downloads": str(downloads or folder)} | ({"path": str(path)} if path else {})
    parameters = PrepareDataset(settings, trains)
    prepare_dataset(Task(parameters, seed, "", {}, {"dataset": output}, locations=locations))
    return Dataset(output)


def make_digit_dataset(folder, **options):
    np.savez(folder / "digits.npz", x=digits()[0], y=digits()[1])
    return make_dataset(folder, folder / "digits.npz", **options)


def make_model(folder, weights=None, published=None, **settings):
    """From the dataset that `make_dataset` left in the folder."""
    output = folder / "out" / "model.safetensors"
    inputs = {"dataset": [folder / "out" / "dataset.zip"], "published": [published]}
    locations = {"weights": str(weights)} if weights else {}
    parameters = PrepareModel(settings, weights and "given")
    prepare_model(Task(parameters, 0, "", inputs, {"model": output}, locations=locations))
    return output


def quick_guard(model=None, images=None, labels=None, **options):
    """By default of the model of digits, on 250 images and under a fixed key."""
    own, pixels, classes = digit_model()
    if images is None:
        images, labels = pixels[:250], classes[:250] if labels is None else labels
    with mock.patch("secrets.token_bytes", bytes):
        return Guard.fit(own if model is None else model, images, labels, **QUICK | options)


@cache
def digit_guard():
    """Fitted on the first 700 of the model's unseen images."""
    model, images, labels = digit_model()
    # The key is fixed, so that tests repeat.
    with mock.patch("secrets.token_bytes", bytes):
        return Guard.fit(model, images[:700], labels[:700], eps=0.15, progress=False)


@cache
def certified_guard():
    options = {"eps": 0.05, "certified": True, "robust_witness": {"epochs": 120}}
    return quick_guard(None, *(own[:700] for own in digit_model()[1:]), **options)


def create_detector(name):
    return plugins.create(DETECTORS[name].reference, {})


def input_set(role, evidence, known):
    return InputSet(role, role, replace(evidence, table=SideBySide(evidence.table, known)))


def encoded(picture, kind="PNG"):
    picture.save(file := io.BytesIO(), kind)
    return file.getvalue()


def digit_folder(folder, rows, names=tuple("0123456789"), images=None):
    """Some of the unseen digits as files, in each class's folder unless its name is None."""
    _, own, labels = digit_model()
    pixels = ((own[rows] if images is None else images)[:, 0] * 255).round().byte().numpy()
    for index, (image, label) in enumerate(zip(pixels, labels[rows], strict=True)):
        if names[label] is not None:
            (folder / names[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / names[label] / f"{index:04}.png")
    return folder
