"""A witness, and how it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from relgraph.detectors.witness.denoising import denoised
from relgraph.errors import StoreError
from relgraph.models.training import load_state_arrays, state_arrays
from relgraph.plugins import create_timm_model
from relgraph.runtime import batch_size, device_of, seeded
from relgraph.settings import Json
from relgraph.storage.tensors import Arrays

Kind = Literal["published", "backbone", "trained", "given"]
SMALL_PHOTO = 64
_LARGEST_SMALL_SIDE = 32
_FEWEST_IN_A_BATCH = 8


class _ByConvolution(nn.Linear):
    """On AMD's processors, oneDNN's 1×1 convolution is quicker than MKL's matrix product."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_cpu:
            return super().forward(inputs)
        column = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        outputs = functional.conv2d(column, self.weight[:, :, None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class Pretrained(nn.Module):
    """A timm model that takes images in [0, 1] of any size, and gives its logits or features."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, side: int | None, classifies: bool, downloads: bool) -> None:
        super().__init__()
        arguments = {"img_size": side} if side else {}
        with seeded(0):  # which only spares the caller's random state
            self.network = create_timm_model(name, pretrained=downloads, **arguments)
        self.network.to(memory_format=torch.channels_last)
        for layer in (each for each in self.network.modules() if type(each) is nn.Linear):
            layer.__class__ = _ByConvolution
        usual = self.network.pretrained_cfg
        self.sides, self.classifies = (side, side) if side else usual["input_size"][1:], classifies
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(usual[statistic]).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if min(images.shape[2:]) >= 8 and max(images.shape[2:]) <= SMALL_PHOTO:
            images = denoised(images)
        if images.shape[2:] != tuple(self.sides):
            shrinks = max(images.shape[2:]) > min(self.sides)
            images = functional.interpolate(images, self.sides, mode="bicubic", antialias=shrinks)
        found = self.network.forward_features((images - self.mean) / self.std)
        outputs: Tensor = self.network.forward_head(found, pre_logits=not self.classifies)
        # A transformer's tokens say more than its class token alone.
        has_tokens = not self.classifies and isinstance(found, Tensor) and found.ndim == 3
        return torch.cat([outputs, found.mean(1)], 1) if has_tokens else outputs


def small_backbone(shape: Sequence[int]) -> nn.Sequential:
    """Three strided convolutions and a dense layer, which train in seconds."""
    sides = [min(side, _LARGEST_SMALL_SIDE) for side in shape[1:]]
    layers: list[nn.Module] = (
        [] if sides == list(shape[1:]) else [nn.AdaptiveAvgPool2d(tuple(sides))]
    )
    channels = shape[0]
    for width in (24, 48, 64):
        stride = 2 if max(sides) > 4 else 1
        layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]
        layers.append(nn.ReLU())
        channels, sides = width, [-(-side // stride) for side in sides]
    dense = nn.Linear(channels * sides[0] * sides[1], 128)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())


@dataclass(frozen=True)
class BatchedNetwork:
    network: nn.Module

    def batch_size(self, shape: Sequence[int]) -> int:
        if (key := tuple(shape)) not in self._batch_sizes:
            self._batch_sizes[key] = max(batch_size(self.network, key), _FEWEST_IN_A_BATCH)
        return self._batch_sizes[key]

    @cached_property
    def _batch_sizes(self) -> dict[tuple[int, ...], int]:
        return {}


@dataclass(frozen=True)
class Witness(BatchedNetwork):
    kind: Kind
    name: str = ""
    side: int | None = None
    """The size at which it sees images, unless that is its usual one."""
    reason: str = ""
    """Why it is not the first choice."""

    def __call__(self, images: Tensor) -> Tensor:
        """Logits of the guarded model's classes, or else features."""
        batches = images.to(device_of(self.network)).split(self.batch_size(images.shape[1:]))
        return torch.cat([self.network(batch) for batch in batches]).float().to(images.device)

    def __str__(self) -> str:
        return {
            "published": f"the published classifier {self.name}",
            "backbone": f"the pretrained backbone {self.name}, under a probe",
            "trained": "a small network trained on the reference images",
            "given": f"the given {self.name}",
        }[self.kind] + (f", since {self.reason}" if self.reason else "")

    def stored(self) -> tuple[Json, Arrays]:
        """A user's own module is theirs to keep."""
        fields = {name: getattr(self, name) for name in ("kind", "name", "side", "reason")}
        return fields, {} if self.kind == "given" else state_arrays(self.network)

    @classmethod
    def restore(
        cls, fields: Json, arrays: Arrays, shape: Sequence[int], device: torch.device
    ) -> Self:
        """Downloads nothing."""
        if fields["kind"] == "trained":
            with seeded(0):
                network: nn.Module = small_backbone(shape)
        elif ":" in fields["name"]:  # timm would fetch it, and a file never chooses code to run
            raise StoreError(f"the stored witness {fields['name']!r} is not one of timm's own")
        else:
            network = Pretrained(
                fields["name"], fields["side"], fields["kind"] == "published", False
            )
        load_state_arrays(network, arrays)
        return cls(network.eval().requires_grad_(False).to(device), **fields)
