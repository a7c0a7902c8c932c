"""Running a model: on which device, how many images at a time, and reproducibly."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from relgraph.errors import InputError

_CPU_BATCH_BYTES = 128 << 20
_GPU_MEMORY_PER_BATCH = 1 / 24  # gradients and relevance need several times the activations


def select_device(name: str) -> torch.device:
    """The device of a pipeline job, set up to compute reproducibly."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"this job was given a GPU, but torch {torch.__version__} finds none. Check the driver "
            "and CUDA_VISIBLE_DEVICES on this node, or set `device: cpu` in the config"
        )
    torch.backends.cudnn.deterministic = True
    return torch.device(name)


def device_of(model: nn.Module) -> torch.device:
    return next(itertools.chain(model.parameters(), [torch.empty(0)])).device


def for_evaluation(model: nn.Module) -> nn.Module:
    """The model in evaluation mode and uncompiled, sharing its weights and leaving it as it is."""
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, nn.DataParallel):
        model = model.module
    if not any(module.training for module in model.modules()):
        return model
    return _share_weights(model).eval()


def _share_weights(module: nn.Module) -> nn.Module:
    twin = object.__new__(type(module))  # not copy.copy, which parametrised modules refuse
    twin.__dict__.update(module.__dict__)
    children = module._modules.items()
    twin._modules = {
        name: None if child is None else _share_weights(child) for name, child in children
    }
    return twin


def check_logits(logits: Any, n_images: int) -> Tensor:
    if not (isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == n_images):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits)
        raise InputError(f"the model must return one row of logits per image; it returns {found}")
    if logits.shape[1] < 2:
        raise InputError("the model has one output z: return a logit per class, such as [0, z]")
    if not torch.isfinite(logits).all():
        raise InputError("the model's logits are NaN or infinite")
    return logits


def predict_logits(model: nn.Module, images: Tensor | np.ndarray, batch: int) -> Tensor:
    """Logits on the CPU, computed `batch` images at a time on the model's device."""
    device = device_of(model)
    with torch.no_grad(), exact_float32():
        parts = torch.as_tensor(images).split(batch)
        return torch.cat([check_logits(model(part.to(device)), len(part)).cpu() for part in parts])


class _OutputBytes(TorchFunctionMode):
    total = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result._base is None:
            self.total += result.nbytes
        return result


def batch_size(model: nn.Module, shape: tuple[int, ...], largest: int = 512) -> int:
    """How many images of this shape to run at once, from the model's activations.

    It depends on the device's total memory, not on what is free, so results are reproducible.
    """
    device = device_of(model)
    sample = torch.zeros((1, *shape), device=device)
    with torch.no_grad(), _OutputBytes() as counted:
        model(sample)
    return fitting_batch(counted.total + sample.nbytes, device, largest)


def fitting_batch(bytes_per_image: int, device: torch.device, largest: int) -> int:
    budget: float = _CPU_BATCH_BYTES
    if device.type == "cuda":
        budget = torch.cuda.get_device_properties(device).total_memory * _GPU_MEMORY_PER_BATCH
        largest *= 4
    return min(largest, 1 << (max(1, int(budget // bytes_per_image)).bit_length() - 1))


@contextmanager
def seeded(*keys: int) -> Iterator[None]:
    """Seed torch from `keys` inside the block, and give the caller's random state back after."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
        yield


class _ExactFloat32:
    """Turns TF32, bfloat16 products and autocast off inside: short mantissas change graphs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._previous: list[str] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        # These flags are the process's, so the last thread to leave restores them.
        own: Any = torch.backends
        backends = [own.cuda.matmul, own.cudnn.conv, own.mkldnn.matmul, own.mkldnn.conv]
        with self._lock:
            if not self._users:
                self._previous = [backend.fp32_precision for backend in backends]
                for backend in backends:
                    backend.fp32_precision = "ieee"
            self._users += 1
        try:
            with ExitStack() as stack:
                for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                    stack.enter_context(torch.autocast(kind, enabled=False))
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    for backend, precision in zip(backends, self._previous, strict=True):
                        backend.fp32_precision = precision


exact_float32 = _ExactFloat32()
