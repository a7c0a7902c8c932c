"""Running a user's model in evaluation mode, while it stays as they hold it."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import MethodType
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from relgraph.runtime.overrides import LOCK, is_overridden, overridden


def for_evaluation(model: nn.Module) -> nn.Module:
    """The model in evaluation mode and uncompiled, sharing its weights."""
    with LOCK:
        is_ready = isinstance(model, _Switched) or all(map(_is_ready, model.modules()))
    return model if is_ready else _stand_in(model, None)


def in_float32(model: nn.Module) -> nn.Module:
    """As `for_evaluation`, with float32 copies of the weights that gradients cannot use."""
    if any(map(_needs_a_copy, itertools.chain(model.parameters(), model.buffers()))):
        return _stand_in(model, _float32_copy)
    return for_evaluation(model)


def dtype_of(model: nn.Module) -> torch.dtype:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)


def _is_ready(module: nn.Module) -> bool:
    is_compiled = module._compiled_call_impl is not None or hasattr(
        vars(module).get("forward"), "_torchdynamo_orig_callable"
    )
    return not (_trains(module) or is_compiled) and unwrapped(module) is module


def unwrapped(module: nn.Module) -> nn.Module:
    """What DataParallel or `torch.compile` was given."""
    is_parallel = isinstance(module, nn.DataParallel | DistributedDataParallel)
    name = "module" if is_parallel else "_orig_mod"
    return unwrapped(module.get_submodule(name)) if name in module._modules else module


def _stand_in(model: nn.Module, convert: Callable[[object], object] | None) -> nn.Module:
    model = unwrapped(model)
    held = (item for module in model.modules() for item in vars(unwrapped(module)).items())
    is_scripted = any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())
    if is_scripted or any(_leads_to_a_module(name, value) for name, value in held):
        return _Switched(model)
    return _twin(model, convert)


def _leads_to_a_module(name: str, value: object) -> bool:
    """Whether a twin that holds this attribute could run one of the original's modules."""
    if name == "_modules":
        return False
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return any(_leads_to_a_module("", item) for item in items)
    owner = value.__self__ if isinstance(value, MethodType) else value
    return name == "forward" or isinstance(owner, nn.Module)


def _twin(module: nn.Module, convert: Callable[[object], object] | None) -> nn.Module:
    twin = object.__new__(type(module))  # not copy.copy, which parametrised modules refuse
    state = vars(twin)
    state |= vars(module)
    # Some modules, such as LeViT's, fill a cache in evaluation mode.
    state |= {k: dict(v) for k, v in state.items() if type(v) is dict and not k.startswith("_")}
    if convert is not None:
        for holder in ("_parameters", "_buffers"):
            state[holder] = {name: convert(value) for name, value in state[holder].items()}
        state |= {name: convert(value) for name, value in state.items()}
    state["_modules"] = {
        name: None if child is None else _twin(unwrapped(child), convert)
        for name, child in module._modules.items()
    }
    # Not through `eval`, which some modules override to change their weights.
    state |= {"training": False, "_compiled_call_impl": None}
    return twin


def _needs_a_copy(value: object) -> bool:
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return False
    return value.dtype != torch.float32 or value.is_inference()


def _float32_copy(value: object) -> object:
    if not _needs_a_copy(value):
        return value
    with torch.inference_mode(False):
        return cast(Tensor, value).detach().to(torch.float32, copy=True)


class _Switched(nn.Module):
    """Runs the model itself, switched to evaluation for the call, where no twin can replace it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        # Not a submodule, so that the layers keep their names.
        shared = {name: vars(model)[name] for name in ("_modules", "_parameters", "_buffers")}
        vars(self).update(shared, training=False, _model=model)

    def train(self, mode: bool = True) -> Self:
        """Attacks call `eval`, which must not reach the user's modules."""
        return self

    def forward(self, images: Tensor) -> object:
        model = vars(self)["_model"]
        with ExitStack() as stack:
            with LOCK:
                for module in filter(_trains, model.modules()):
                    stack.enter_context(overridden(id(module), partial(_evaluating, module)))
            if "torch._dynamo" in sys.modules:  # otherwise nothing is compiled
                stack.enter_context(overridden("eager", _eager))
            return model(images.to(dtype_of(model)))


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    module.training = False
    try:
        yield
    finally:
        module.training = True


def _trains(module: nn.Module) -> bool:
    """As its user left it: another thread may have switched it for a moment."""
    return module.training or is_overridden(id(module))


def _eager() -> AbstractContextManager[None]:
    return cast(AbstractContextManager[None], torch.compiler.set_stance("force_eager"))
