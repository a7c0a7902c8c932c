"""A device for machines without a GPU. It computes on the CPU, and refuses what CUDA refuses.

Its tensors say that they are on "meta", so code takes the path that it takes on a GPU. Mixing them
with CPU tensors, or reading one as a numpy array, is an error. It shows nothing about CUDA's own
kernels, their rounding or their speed.
"""

from contextlib import contextmanager

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
_MOVES = {"copy_", "_to_copy"}
_TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _run(operation, args, kwargs):
    name, wanted = operation.overloadpacket.__name__, kwargs.get("device")
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    wrappers = {id(own.held): own for own in tensors if isinstance(own, OnDevice)}
    if not wrappers and wanted != DEVICE:
        return operation(*args, **kwargs)
    checked = [args[0], *args[2:3]] if name in _TAKE_CPU_INDICES else tensors
    if name not in _MOVES and wanted is None and any(t.is_cpu and t.ndim for t in checked):
        raise RuntimeError(f"{name} expected all tensors to be on the same device")
    args, kwargs = tree_map(lambda x: x.held if isinstance(x, OnDevice) else x, (args, kwargs))
    result = operation(*args, **kwargs | ({"device": "cpu"} if wanted else {}))
    if wanted not in (None, DEVICE) or (name == "copy_" and id(args[0]) not in wrappers):
        return result

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        is_in_place = operation._schema.is_mutable and id(value) in wrappers
        return wrappers[id(value)] if is_in_place else OnDevice(value)

    return tree_map(wrap, result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _FromHostData(TorchFunctionMode):
    """Torch drops host data that is bound for "meta", so that is moved here instead."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        first = args[0] if args else None
        if name in ("tensor", "as_tensor") and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if isinstance(first, OnDevice) and name == "new_tensor":
            return OnDevice(first.held.new_tensor(*args[1:], **kwargs))
        if isinstance(first, OnDevice) and name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(i) if isinstance(i, np.ndarray | list) else i for i in index)
            args = first, index, *args[2:]
        return function(*args, **kwargs)


@contextmanager
def simulated_gpu():
    with _FromHostData(), _Operations():
        yield DEVICE
