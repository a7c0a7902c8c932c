"""Recording what a model does to its input, as it runs, without touching the model."""

import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from relgraph.errors import InputError, UnsupportedModelError
from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.expansions import EXPANSIONS
from relgraph.graphs.tracing.placement import Placement
from relgraph.runtime import check_logits, device_of, undisturbed
from relgraph.runtime.borrowing import dtype_of

_ALIASES = {"radd": "add", "iadd": "add", "isub": "sub", "rmul": "mul", "imul": "mul"}
_ALIASES |= {"truediv": "div", "itruediv": "div", "idiv": "div", "rtruediv": "rdiv"}


@dataclass(eq=False)
class Value:
    """A tensor that depends on the input. An in-place operation makes a new value."""

    shape: tuple[int, ...]
    index: int
    """Values are numbered as they are made."""
    call: "Call | None" = None
    raw: bool = True
    """No weighted layer lies between the input and this value."""
    root: "Value | None" = None
    """The earliest value that this one is an element-wise function of."""
    position: int = 0
    """Which of its call's results it is."""
    placement: Placement = field(init=False)
    """Set once the whole tape is surveyed."""
    is_output: bool = False
    uses: int = 0
    version: int = 0
    saved: Tensor | None = None
    _saved_version: int = 0

    def save(self, tensor: Tensor) -> None:
        self.saved, self._saved_version = tensor, tensor._version

    def read(self) -> Tensor:
        """The tensor as it was when an operation used it, in at least float32."""
        if self.saved is None or self.saved._version != self._saved_version:
            raise UnsupportedModelError(
                "the model overwrites, through a view, a tensor that an earlier layer has read"
            )
        return self.saved if self.saved.element_size() >= 4 else self.saved.float()


@dataclass(eq=False)
class Call:
    name: str
    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    """As the model gave them, with a `Value` for each tensor that depends on the input."""
    kwargs: dict[str, Any]
    inputs: list[Value]
    place: str
    device: torch.device

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def apply(self, tensor: Tensor) -> Tensor:
        """Repeat a call of one input on another tensor, and give its first result."""
        args, kwargs = replaced((self.args, self.kwargs), Value, lambda _: tensor)
        return next(tensors_in(self.function(*args, **kwargs)))


@dataclass
class Tape:
    logits: Tensor
    output: Value | None
    """None where the logits were made in a way that was not seen."""
    n_bytes: int
    """Of all the tensors that the model made."""
    observed: dict[Value, Tensor]
    values: list[Value]

    def outline(self) -> Hashable:
        """Equal for two runs that did the same to tensors of the same shapes."""
        return tuple(
            (value.shape, value.root and value.root.index, *_outline_of(value.call))
            for value in self.values
        )


Observer = Callable[[Call, Tensor], Tensor]
Watcher = Callable[[Value, Tensor], None]


def record(
    model: nn.Module,
    inputs: Tensor,
    saves: Collection[str] = (),
    observer: Observer | None = None,
    watchers: Sequence[Watcher] = (),
) -> Tape:
    """Run the model. Calls named in `saves` keep their inputs.

    `observer` sees each weighted call with its input, and `watchers` every value as it is made.
    """
    with _Recorder(model, inputs, saves, observer, watchers) as recorder:
        returned = model(inputs)
    logits = check_logits(returned, len(inputs))
    if (output := recorder.value_of(logits)) is not None:
        output.is_output = True
    return Tape(logits, output, recorder.n_bytes, recorder.observed, recorder.made)


def as_model_input(model: nn.Module, images: Tensor | np.ndarray) -> Tensor:
    """A copy, since some models normalise their input in place."""
    given = torch.tensor(np.ascontiguousarray(images)) if isinstance(images, np.ndarray) else images
    dtype = dtype_of(model)
    batch = given.to(device_of(model), dtype, copy=given is images)
    if not batch.sum(dtype=torch.promote_types(dtype, torch.float32)).isfinite():
        raise InputError("the inputs hold NaN or infinite values")
    return batch / 255 if given.dtype == torch.uint8 else batch


@contextmanager
def trying_shape(shape: Sequence[int]) -> Iterator[Tensor]:
    """Gives two plain inputs, black and grey, and words the model's failure on them."""
    try:
        with undisturbed():
            yield torch.stack([torch.zeros(*shape), torch.full(shape, 0.5)])
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"the model does not take inputs of shape {tuple(shape)} (the first axis of a batch "
            f"counts its images): {error}"
        ) from error


def operation_name(function: Any) -> str:
    """One name for an operation, whether a function, method, operator or property, or in place."""
    name = getattr(function, "__name__", str(function))
    name = (function.__self__.__name__ if name == "__get__" else name).strip("_")
    return _ALIASES.get(name, name)


class _Recorder(TorchFunctionMode):
    def __init__(
        self,
        model: nn.Module,
        inputs: Tensor,
        saves: Collection[str],
        observer: Observer | None,
        watchers: Sequence[Watcher],
    ) -> None:
        super().__init__()
        self._saves, self._observer, self._watchers = saves, observer, watchers
        self._places: dict[int, str] = {id(module): name for name, module in model.named_modules()}
        # Weak, so that the model's temporaries are freed as usual.
        self._values: dict[int, tuple[weakref.ref[Tensor], Value]] = {}
        self.made: list[Value] = []
        self.n_bytes = 0
        self.observed: dict[Value, Tensor] = {}
        self._bind(inputs, None)

    def value_of(self, tensor: Tensor) -> Value | None:
        reference, value = self._values.get(id(tensor), (None, None))
        if reference is None or value is None or reference() is not tensor:
            return None
        if tensor._version != value.version:
            name, where = "in-place change through a view", (self._place(), tensor.device)
            return self._bind(tensor, Call(name, Tensor.clone, (), {}, [value], *where))
        return value

    def __torch_function__(
        self, func: Callable[..., Tensor], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, operation_name(func)
        traced = {
            id(tensor): (tensor, value)
            for tensor in tensors_in(args[0] if name in vocabulary.LIKE_ANOTHER else (args, kwargs))
            if (value := self.value_of(tensor)) is not None
        }
        if not traced:
            return func(*args, **kwargs)
        if name in EXPANSIONS and not (_is_in_place(func, kwargs) or "out" in kwargs):
            return self._expand(name, args, kwargs)
        self._save_inputs(name, list(traced.values()), args, _is_in_place(func, kwargs))
        result = func(*args, **kwargs)
        outputs = [
            (position, tensor)
            for position, tensor in enumerate(tensors_in(args[0] if name == "setitem" else result))
            # Dropout and the like hand back their input untouched.
            if id(tensor) not in traced or tensor._version != traced[id(tensor)][1].version
        ]
        if outputs:
            values = {key: value for key, (_, value) in traced.items()}
            args, kwargs = replaced((args, kwargs), Tensor, lambda t: values.get(id(t), t))
            where = self._place(), outputs[0][1].device
            call = Call(name, func, args, kwargs, list(values.values()), *where)
            for tensor, value in traced.values():
                value.uses += 1
                if self._observer and name in vocabulary.WEIGHTED and not value.raw:
                    self.observed[value] = self._observer(call, tensor)
            for position, tensor in outputs:
                self._bind(tensor, call).position = position
        return result

    def _expand(self, name: str, args: Any, kwargs: Any) -> Any:
        """Unobserved, since stored detectors read the layers of the model's own calls."""
        observer, self._observer = self._observer, None
        with self:
            result = EXPANSIONS[name](*args, **kwargs)
        self._observer = observer
        return result

    def _save_inputs(
        self, name: str, traced: list[tuple[Tensor, Value]], args: Sequence[object], in_place: bool
    ) -> None:
        saves = name in self._saves and (len(traced) > 1 or name not in vocabulary.ELEMENTWISE)
        for tensor, value in traced:
            if saves and value.saved is None:
                value.save(tensor)
            if in_place and args and tensor is args[0] and value.saved is tensor:
                value.save(tensor.clone())

    def _bind(self, tensor: Tensor, call: Call | None) -> Value:
        value = Value(tuple(tensor.shape), len(self.made), call, version=tensor._version)
        if call is not None:
            value.raw = call.name not in vocabulary.MIXING and all(v.raw for v in call.inputs)
            roots = {source.root or source for source in call.inputs}
            is_elementwise = call.name in vocabulary.ELEMENTWISE and len(roots) == 1
            if is_elementwise and not hides_a_branch(call, value.shape, self.made[0].shape[0]):
                root = roots.pop()
                value.root = root if root.shape == value.shape else None
        self._values[id(tensor)] = weakref.ref(tensor), value
        self.made.append(value)
        for watch in self._watchers:
            watch(value, tensor)
        self.n_bytes += tensor.nbytes if tensor._base is None else 0
        return value

    def _place(self) -> str:
        """The name of the innermost submodule that is running."""
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            if frame.f_code.co_name == "_call_impl":
                return self._places.get(id(frame.f_locals["self"]), "")
            frame = frame.f_back
        return ""


def hides_a_branch(call: Call, shape: Sequence[int], n_images: int) -> bool:
    """A "constant" that differs by image came from the input, by a way that was not seen."""
    return call.name not in vocabulary.LIKE_ANOTHER and any(
        c.ndim == len(shape) > 1 and len(c) == shape[0] == n_images > 1 and (c != c[:1]).any()
        for c in tensors_in((call.args, call.kwargs))
    )


def _outline_of(call: Call | None) -> tuple[Hashable, ...]:
    def outline(item: Any) -> Hashable:
        if isinstance(item, Value):
            return item.index, None
        if isinstance(item, Tensor):  # indices say where values go
            return item.shape if item.is_floating_point() else item.cpu().numpy().tobytes()
        if isinstance(item, list | tuple):
            return tuple(map(outline, item))
        return item if isinstance(item, int | str | None) else repr(item)

    return (call.name, call.place, outline([call.args, *call.kwargs.items()])) if call else ()


def _is_in_place(function: object, kwargs: Mapping[str, object]) -> bool:
    name = getattr(function, "__name__", "")
    if name.endswith("__"):
        return name.startswith(("__i", "__setitem"))
    return name.endswith("_") or bool(kwargs.get("inplace"))


def tensors_in(nested: object) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple | dict):
        for item in nested.values() if isinstance(nested, dict) else nested:
            yield from tensors_in(item)


def replaced(
    nested: Any, kind: type | tuple[type, ...], replacement: Callable[[Any], object]
) -> Any:
    if isinstance(nested, kind):
        return replacement(nested)
    if type(nested) in (list, tuple):
        return type(nested)(replaced(item, kind, replacement) for item in nested)
    if type(nested) is dict:
        return {key: replaced(item, kind, replacement) for key, item in nested.items()}
    return nested
