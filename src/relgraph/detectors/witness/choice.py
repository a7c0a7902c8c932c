"""Finding a witness that suits the data, and is independent of the guarded model."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.detectors.statistics.ranking import classifies
from relgraph.detectors.witness.networks import SMALL_PHOTO, Pretrained, Witness, small_backbone
from relgraph.errors import InputError
from relgraph.models.checks import TOLERANCE
from relgraph.models.settings import TrainingSettings
from relgraph.models.training import cross_entropy, train
from relgraph.runtime import device_of, predict_logits, seeded, undisturbed
from relgraph.storage.tables import Table, image_shape

# A transformer first, since few attacks on a convolutional network carry over to one.
PUBLISHED = (
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "convnext_tiny.fb_in22k_ft_in1k",
    "resnet50.a1_in1k",
)
BACKBONES = "vit_small_patch14_dinov2.lvd142m", *PUBLISHED[:2]
_IMAGENET_CLASSES = 1000
_SMALLEST_PHOTO = {3: 24, 1: 64}  # by the number of channels
_IMAGES_TO_COMPARE, _RELATED = 32, 0.8
_EPOCHS, _MOST_SEEN, _MOST_IMAGES = 60, 30_000, 10_000
_STRENGTHS = {"warp": 1.0, "flip": 0.0, "blur": 0.5, "noise": 4.0}


def are_photos(shape: Sequence[int]) -> bool:
    return min(shape[1:]) >= _SMALLEST_PHOTO.get(shape[0], np.inf)


@undisturbed()
def choose_witness(wanted: str, model: nn.Module, reference: Table, seed: int) -> Witness:
    """`wanted` is "auto", "trained" or a timm name. The result is on the model's device."""
    audition = Audition(model, reference)
    if wanted not in ("auto", "trained"):
        witness = _named(wanted, audition)
    elif wanted == "auto" and are_photos(image_shape(reference)):
        witness = _for_photos(audition) or replace(
            _trained(reference, seed), reason="no pretrained one could be downloaded"
        )
    else:
        witness = _trained(reference, seed)
    witness.network.to(device_of(model))
    return witness


@undisturbed()
def given_witness(network: nn.Module, name: str, model: nn.Module, reference: Table) -> Witness:
    Audition(model, reference).of_given(network)
    return Witness(network, "given", name)


class Audition:
    """A few labelled images, on which a candidate is held against the model."""

    def __init__(self, model: nn.Module, reference: Table) -> None:
        rows = reference.select(slice(_IMAGES_TO_COMPARE))
        self.images, self.labels = rows.read("image"), rows.read("label")
        self._model, self.logits = model, self.outputs_of(model)

    def outputs_of(self, network: nn.Module) -> np.ndarray:
        return predict_logits(network, self.images, 4).numpy()

    def of_given(self, network: nn.Module) -> np.ndarray:
        """The outputs of a user's own module."""
        try:
            outputs = self.outputs_of(network)
        except (InputError, RuntimeError) as error:
            raise InputError(
                f"the witness must take the model's inputs, and give a row for each: {error}"
            ) from error
        self.refuse_the_model(outputs)
        return outputs

    def shares_weights(self, network: nn.Module) -> bool:
        """Also where the model was tuned from it, or puts another head on it."""
        layers = [p for p in network.parameters() if p.ndim in (2, 4)]
        largest = max(layers[1:-1], key=Tensor.numel)  # the first and last are often replaced
        alike = (p.cpu().flatten() for p in self._model.parameters() if p.shape == largest.shape)
        return any(torch.cosine_similarity(p, largest.flatten(), 0) > _RELATED for p in alike)

    def refuse_the_model(self, outputs: np.ndarray) -> None:
        rounding = TOLERANCE * np.ptp(self.logits)
        if outputs.shape == self.logits.shape and np.allclose(outputs, self.logits, atol=rounding):
            raise InputError("the witness is the guarded model itself: it needs other weights")


def _for_photos(audition: Audition) -> Witness | None:
    for name in PUBLISHED if audition.logits.shape[1] == _IMAGENET_CLASSES else ():
        with contextlib.suppress(InputError):  # it cannot be downloaded
            network = _download(name, audition)
            if not audition.shares_weights(network):
                if classifies(audition.outputs_of(network), audition.labels, _IMAGENET_CLASSES):
                    return Witness(network, "published", name)
                break
    for name in BACKBONES:
        with contextlib.suppress(InputError):
            if not audition.shares_weights((witness := _named(name, audition)).network):
                return witness
    return None


def _named(name: str, audition: Audition) -> Witness:
    if ":" in name:
        raise InputError(f"a witness's name is one of timm's own: give {name!r} as a module")
    if audition.images.shape[1] not in _SMALLEST_PHOTO:
        raise InputError(f"the witness {name} takes images of one or three channels")
    network, n_classes = _download(name, audition), audition.logits.shape[1]
    if network.network.num_classes == n_classes:
        audition.refuse_the_model(outputs := audition.outputs_of(network))
        if classifies(outputs, audition.labels, n_classes):
            return Witness(network, "published", name, _side(name, audition))
    network.classifies = False
    return Witness(network, "backbone", name, _side(name, audition))


def _download(name: str, audition: Audition) -> Pretrained:
    network = Pretrained(name, _side(name, audition), classifies=True, downloads=True)
    return network.eval().requires_grad_(False)


def _side(name: str, audition: Audition) -> int | None:
    """DINOv2 is published for 518 pixels, and works at far fewer."""
    if "dinov2" not in name:
        return None
    return 112 if max(audition.images.shape[2:]) <= SMALL_PHOTO else 168


def _trained(reference: Table, seed: int) -> Witness:
    """On the CPU, so that a seed gives the same one on every device."""

    def changed(model: nn.Module, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        changes = RandomChanges(**{k: torch.full(labels.shape, v) for k, v in _STRENGTHS.items()})
        return cross_entropy(model, changes(images), labels, progress)

    reference, shape = reference.select(slice(_MOST_IMAGES)), image_shape(reference)
    with seeded(seed), torch.enable_grad(), TemporaryDirectory() as folder:
        backbone = small_backbone(shape)
        head = nn.LazyLinear(int(reference.read("label").max()) + 1)
        network = nn.Sequential(backbone, head).eval()
        network(torch.zeros(1, *shape))
        # Large images are dear to change, and say little to so small a network.
        count = min(_EPOCHS * len(reference), _MOST_SEEN * 32 // max(32, *shape[1:]))
        # One long epoch, since each epoch ends by writing a file.
        examples = reference.select(np.arange(count) % len(reference))
        settings = TrainingSettings(epochs=1, batch_size=48, learning_rate=5e-3)
        with contextlib.redirect_stdout(None):
            train(network, examples, settings, seed, Path(folder, "checkpoint"), changed)
    return Witness(backbone.requires_grad_(False), "trained")
