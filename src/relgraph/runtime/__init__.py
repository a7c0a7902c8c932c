"""Running a model: on which device, how many images at a time, and reproducibly."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from relgraph.errors import InputError
from relgraph.runtime.borrowing import for_evaluation
from relgraph.runtime.precision import exact_float32

_CPU_BATCH_BYTES = 128 << 20
_GPU_MEMORY_PER_BATCH = 1 / 24  # gradients and relevance need several times the activations


def select_device(name: str) -> torch.device:
    """The device of a pipeline job, set up to compute reproducibly."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"this job was given a GPU, but torch {torch.__version__} finds none. Check the driver "
            "and CUDA_VISIBLE_DEVICES on this node, or set `device: cpu` in the config"
        )
    if name == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which cuBLAS needs for it
        # An operation of the user's without a deterministic kernel is named in the job's log.
        torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device(name)


def device_of(model: nn.Module) -> torch.device:
    return next(itertools.chain(model.parameters(), [torch.empty(0)])).device


@contextmanager
def undisturbed() -> Iterator[None]:
    """Without gradients, and without the caller's autocast, precision and inference mode."""
    # Tensors made in inference mode count no versions, which tracing needs, and carry no gradient.
    with torch.inference_mode(False), torch.no_grad(), exact_float32():
        yield


def logits_of(output: Any) -> Any:
    """A model may return an object or a mapping with `logits`, as Hugging Face's do."""
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return getattr(output, "logits", output)


def check_logits(output: object, n_images: int) -> Tensor:
    logits = logits_of(output)
    if not (isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == n_images):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits)
        raise InputError(
            "the model must return one row of logits per image, alone or as the `logits` of an "
            f"object or a mapping; it returns {found}"
        )
    if logits.shape[1] < 2:
        raise InputError("the model has one output z: return a logit per class, such as [0, z]")
    if not torch.isfinite(logits).all():
        raise InputError("the model's logits are NaN or infinite")
    return logits


def check_unit_range(images: Tensor, what: str) -> None:
    low, high = (float(extreme) for extreme in images.aminmax())
    if low != low or high != high:
        raise InputError(f"{what} hold NaN")
    if low < 0 or high > 1:
        raise InputError(
            f"{what} run from {low:g} to {high:g}, outside [0, 1]. Normalisation belongs inside "
            "the model, so that ε always means the same"
        )


def predict_logits(model: nn.Module, images: Tensor | np.ndarray, batch: int) -> Tensor:
    """Logits on the CPU, computed `batch` images at a time on the model's device."""
    model, device = for_evaluation(model), device_of(model)
    with torch.no_grad(), exact_float32():
        parts = torch.as_tensor(images).split(batch)
        return torch.cat([check_logits(model(part.to(device)), len(part)).cpu() for part in parts])


class _OutputBytes(TorchFunctionMode):
    total = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result._base is None:
            self.total += result.nbytes
        return result


def batch_size(model: nn.Module, shape: tuple[int, ...], largest: int = 512) -> int:
    """How many images of this shape to run at once, from the model's activations.

    It depends on the device's total memory, not on what is free, so results are reproducible.
    """
    model, device = for_evaluation(model), device_of(model)
    sample = torch.zeros((1, *shape), device=device)
    with torch.no_grad(), exact_float32(), _OutputBytes() as counted:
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
        seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
        # torch.manual_seed would also seed a GPU that is not yet in use, for good.
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield


@contextmanager
def seeded_with_numpy(*keys: int) -> Iterator[None]:
    """Also numpy's global generator, which other libraries' attacks draw from."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(np.random.SeedSequence(keys).generate_state(4))  # noqa: NPY002
    try:
        with seeded(*keys):
            yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
