"""Seeded training that resumes from its last finished epoch."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from relgraph.errors import InputError
from relgraph.models.settings import TrainingSettings
from relgraph.models.weights import load_state
from relgraph.runtime import device_of, seeded
from relgraph.storage.header import Format
from relgraph.storage.tables import Table
from relgraph.storage.tensors import read_tensors, under_prefix, with_prefix, write_tensors

_CHECKPOINT = Format("checkpoint", 1)
_SHUFFLE_BYTES = 64 << 20
_WARM_UP = 0.1

Objective = Callable[[nn.Module, Tensor, Tensor, float], Tensor]
"""A batch's loss, given the model, the images, their labels and the share of training done."""


def cross_entropy(model: nn.Module, images: Tensor, labels: Tensor, progress: float) -> Tensor:
    return functional.cross_entropy(model(images), labels)


def train(
    model: nn.Module,
    examples: Table,
    settings: TrainingSettings,
    seed: int,
    checkpoint: Path,
    objective: Objective = cross_entropy,
) -> None:
    """Train on the columns `image` and `label`, whose rows are already in random order."""
    device = device_of(model)
    optimizer = torch.optim.AdamW(
        model.parameters(), weight_decay=settings.weight_decay, fused=True
    )
    first_epoch = _restore(model, optimizer, checkpoint) if checkpoint.exists() else 0
    model.train()
    for epoch in range(first_epoch, settings.epochs):
        seen, total_loss = 0, torch.zeros((), device=device)
        # Seeded by epoch, so a resumed run needs no saved random state.
        with seeded(seed, epoch):
            for images, labels in _shuffled_batches(examples, settings.batch_size, device):
                seen += len(labels)
                progress = (epoch + seen / len(examples)) / settings.epochs
                optimizer.param_groups[0]["lr"] = settings.learning_rate * _rate(progress)
                loss = objective(model, _augment(images, settings.augment), labels, progress)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total_loss += loss.detach() * len(labels)
        if not total_loss.isfinite():
            raise InputError(f"training diverged in epoch {epoch + 1}: lower `learning_rate`")
        _save(model, optimizer, epoch + 1, checkpoint)
        print(
            f"epoch {epoch + 1}/{settings.epochs}: loss {total_loss.item() / seen:.4f}", flush=True
        )
    model.eval()


def state_arrays(model: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}


def load_state_arrays(model: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    load_state(model, {name: torch.from_numpy(array) for name, array in arrays.items()})


def _rate(progress: float) -> float:
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return 0.01 + 0.495 * (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP)))


def _shuffled_batches(
    examples: Table, size: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Shuffle blocks of rows and the rows in each block, so that one block is in memory."""
    n_bytes = len(examples) * examples.select(0).read("image").nbytes
    n_blocks = min(math.ceil(n_bytes / _SHUFFLE_BYTES), math.ceil(len(examples) / size))
    blocks = np.array_split(np.arange(len(examples)), n_blocks)
    for index in torch.randperm(n_blocks).tolist():
        images, labels = (
            torch.from_numpy(examples.take(c, blocks[index])).to(device) for c in ("image", "label")
        )
        # Even batches: a last one of a single image would break BatchNorm.
        for rows in torch.randperm(len(labels)).tensor_split(max(1, round(len(labels) / size))):
            yield images[rows], labels[rows]


def _augment(images: Tensor, changes: Sequence[str]) -> Tensor:
    if "mirror" in changes:
        # Drawn on the CPU, so that a seed means the same on every device.
        stays = torch.rand(len(images), 1, 1, 1) < 0.5
        images = torch.where(stays.to(images.device), images, images.flip(-1))
    if "shift" in changes:
        height, width = images.shape[-2:]
        reach = max(1, min(height, width) // 12)
        padded = functional.pad(images, (reach,) * 4, mode="replicate")
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        top, left = torch.randint(2 * reach + 1, (2, len(images)))
        images = windows[torch.arange(len(images)), :, top, left]
    return images


def _save(model: nn.Module, optimizer: torch.optim.Optimizer, epochs: int, path: Path) -> None:
    arrays = with_prefix("model", state_arrays(model))
    for index, state in optimizer.state_dict()["state"].items():
        arrays |= with_prefix(
            str(index), {key: value.cpu().numpy() for key, value in state.items()}
        )
    write_tensors(path, _CHECKPOINT, {"epochs": epochs}, arrays)


def _restore(model: nn.Module, optimizer: torch.optim.Optimizer, path: Path) -> int:
    header, arrays = read_tensors(path, _CHECKPOINT)
    load_state_arrays(model, under_prefix("model", arrays))
    saved = optimizer.state_dict()
    for index in saved["param_groups"][0]["params"]:
        if state := under_prefix(str(index), arrays):
            saved["state"][index] = {key: torch.from_numpy(value) for key, value in state.items()}
    optimizer.load_state_dict(saved)
    # The fused kernel walks memory in order, so moments must be laid out like their parameter.
    for parameter, state in optimizer.state.items():
        for moment in ("exp_avg", "exp_avg_sq"):
            state[moment] = torch.empty_like(parameter).copy_(state[moment])
    print(f"resuming after epoch {header['epochs']}", flush=True)
    return int(header["epochs"])
