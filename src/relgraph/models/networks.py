"""The built-in networks, and the wrapper that puts preprocessing inside any model."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from relgraph.errors import InputError, unknown
from relgraph.models.one_logit import as_two_classes, may_give_one_logit, run_with_two_outputs
from relgraph.runtime import logits_of, resampling
from relgraph.settings import Json

_ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}


def dense_head(widths: Sequence[int], activation: str = "relu") -> nn.Sequential:
    layers: list[nn.Module] = []
    for n_inputs, n_outputs in itertools.pairwise(widths):
        layers += [nn.Linear(n_inputs, n_outputs), _activation(activation)]
    return nn.Sequential(*layers[:-1])


def mlp(shape: Sequence[int], n_classes: int, activation: str = "relu") -> nn.Module:
    """784-600-400-300-200-100-10 on digits, with a sigmoid on the last hidden layer."""
    hidden = dense_head([math.prod(shape), 600, 400, 300, 200, 100], activation)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Sigmoid(), nn.Linear(100, n_classes))


def cnn(shape: Sequence[int], n_classes: int, activation: str = "relu") -> nn.Module:
    """Four 3×3 convolutions (32, 64, 128, 128 channels) under the head 2048-512-256-classes."""
    if min(shape[1:]) < 8:
        raise InputError(f"`cnn` needs images of at least 8×8 pixels, not {shape[1]}×{shape[2]}")
    layers: list[nn.Module] = []
    for index, (n_inputs, n_outputs) in enumerate(itertools.pairwise([shape[0], 32, 64, 128, 128])):
        layers += [nn.Conv2d(n_inputs, n_outputs, 3, padding=1, bias=False)]
        layers += [nn.BatchNorm2d(n_outputs), _activation(activation)]
        layers += [] if index == 2 else [nn.MaxPool2d(2)]
    height, width = (side // 8 for side in shape[1:])
    if max(height, width) > 4:
        height, width = min(height, 4), min(width, 4)
        layers.append(nn.AdaptiveAvgPool2d((height, width)))
    features = nn.Sequential(*layers, nn.Flatten())
    head = dense_head([128 * height * width, 512, 256, n_classes], activation)
    return with_head(features, head)


def with_head(backbone: nn.Module, head: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(backbone=backbone, head=head))


def _activation(name: str) -> nn.Module:
    if name not in _ACTIVATIONS:
        raise InputError(unknown("activation", name, _ACTIVATIONS))
    return _ACTIVATIONS[name]()


class Classifier(nn.Module):
    """Takes images in [0, 1], and resizes and normalises them for `network`."""

    mean: Tensor
    std: Tensor
    outputs: Tensor | None
    class_names: list[str] | None = None
    """Of its outputs, where the pipeline knows them."""

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        resize: Sequence[int] | None = None,
        outputs: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.network, self._may_give_one_logit = network, may_give_one_logit(network)
        self.resize = tuple(resize) if resize is not None else None
        self.normalises = mean is not None or std is not None
        for name, values, neutral in (("mean", mean, 0.0), ("std", std, 1.0)):
            per_channel = torch.as_tensor(neutral if values is None else values).float()
            self.register_buffer(name, per_channel.reshape(-1, 1, 1), persistent=False)
        kept = None if outputs is None else torch.tensor(outputs)
        self.register_buffer("outputs", kept, persistent=False)

    @property
    def preprocessing(self) -> Json:
        """The arguments that make another like it."""
        return {
            "mean": self.mean.flatten().tolist() if self.normalises else None,
            "std": self.std.flatten().tolist() if self.normalises else None,
            "resize": self.resize,
            "outputs": None if self.outputs is None else self.outputs.tolist(),
        }

    def preprocess(self, images: Tensor) -> Tensor:
        if self.resize is not None and images.shape[-2:] != self.resize:
            images = resampling.resize(images, self.resize)
        # Three means broadcast a grayscale image to three channels. Some networks work in place.
        return (images - self.mean) / self.std if self.normalises else images.clone()

    def forward(self, images: Tensor) -> Tensor:
        inputs = self.preprocess(images)
        logits: Tensor = (
            run_with_two_outputs(self.network, inputs)
            if self._may_give_one_logit
            else as_two_classes(logits_of(self.network(inputs)))
        )
        if isinstance(logits, Tensor) and logits.element_size() != images.element_size():
            logits = logits.to(images.dtype)  # from a network that casts by itself
        return logits if self.outputs is None else logits.index_select(1, self.outputs)


class Reordered(nn.Module):
    """Puts a model's `outputs` at the `places` of another's. The other classes are far behind."""

    outputs: Tensor
    columns: Tensor

    def __init__(
        self, model: nn.Module, outputs: Sequence[int], places: Sequence[int], width: int
    ) -> None:
        super().__init__()
        self.model, columns = model, torch.full((width,), len(outputs))
        columns[list(places)] = torch.arange(len(places))
        self.register_buffer("outputs", torch.tensor(outputs))
        self.register_buffer("columns", columns)

    def forward(self, images: Tensor) -> Tensor:
        shared: Tensor = self.model(images).index_select(1, self.outputs)
        absent = shared.detach().amin(1, keepdim=True) - 30
        return torch.cat([shared, absent], 1).index_select(1, self.columns)
