"""Coarse maps of where a prediction comes from: by relevance, and by Grad-CAM."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from relgraph.errors import UnsupportedModelError
from relgraph.graphs.extractor import GraphExtractor, Trace
from relgraph.graphs.relevance.network import Network
from relgraph.graphs.tracing.tape import Value
from relgraph.runtime import device_of, undisturbed

CELLS = 32
"""A heatmap's side, whatever the image's."""
_FINE_ENOUGH = 14


@undisturbed()
def relevance_depth(model: nn.Module, shape: Sequence[int]) -> int | None:
    """The fewest weighted layers after which relevance lies on fine enough maps, if it ever does.

    Going on to the pixels takes twice as long, and finds a patch no better.
    """
    try:
        trace = GraphExtractor(model, "auto").trace(torch.zeros(1, *shape))
    except UnsupportedModelError:
        return None
    for depth in range(1, trace.network.depth + 1):
        network = Network(trace.tape, trace.network.survey, depth)
        ways = ((end, network.way_to_pixels(end)) for end in network.ends)
        if all(_is_a_fine_map(way[-1].inputs[0] if way else end, shape) for end, way in ways):
            return depth
    return None


def _is_a_fine_map(value: Value, shape: Sequence[int]) -> bool:
    placement = value.placement
    if len(value.shape) != 4:
        return value.raw and math.prod(value.shape[1:]) == math.prod(shape)
    if value.shape[0] != 1 or not (placement.node_axes <= {1} or placement.node_axes == {3}):
        return False
    height, width = (side for at, side in enumerate(value.shape) if at not in (0, placement.axis))
    # With the channels last, the two axes may as well be windows and their tokens.
    is_a_map = placement.axis == 1 or 0.8 < height * shape[2] / (width * shape[1]) < 1.25
    return is_a_map and (value.raw or min(height, width) >= _FINE_ENOUGH)


def relevance_map(extractor: GraphExtractor, images: Tensor, trace: Trace | None = None) -> Tensor:
    with undisturbed(), torch.set_grad_enabled(images.requires_grad):
        return as_map(extractor.at_ends(trace or extractor.trace(images)), images)


def as_map(relevance: Mapping[Value, Tensor], images: Tensor) -> Tensor:
    """The size of the relevance that has reached a network's ends, in cells."""
    maps = []
    for end, values in relevance.items():
        sizes = values.abs() if values.ndim == 4 else values.abs().reshape(images.shape)
        maps.append(in_cells(sizes.sum(end.placement.axis if values.ndim == 4 else 1)))
    return torch.stack(maps).sum(0)


class _LastMap(TorchFunctionMode):
    """The last convolution's output, after whatever follows it in the same shape."""

    found: Tensor | None = None
    n_convolutions = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.requires_grad and result.ndim == 4:
            is_convolution = func is functional.conv2d and min(result.shape[2:]) > 1
            self.n_convolutions += is_convolution
            if is_convolution or (self.found is not None and result.shape == self.found.shape):
                self.found = result
        return result


def grad_cam(model: nn.Module, images: Tensor) -> Tensor | None:
    """Selvaraju et al. 2017. None without convolutions beyond a transformer's first."""
    is_tracked = images.requires_grad
    with undisturbed(), torch.enable_grad():
        with _LastMap() as last:
            logits = model((images if is_tracked else images.clone().requires_grad_()).clone())
        if last.found is None or last.n_convolutions < 2 or not logits.requires_grad:
            return None
        (gradient,) = torch.autograd.grad(
            logits.amax(1).sum(), last.found, retain_graph=is_tracked, allow_unused=True
        )
    if gradient is None or len(gradient) != len(images):
        return None
    found = last.found if is_tracked else last.found.detach()
    return in_cells((gradient.mean((2, 3), keepdim=True) * found).sum(1).relu())


def has_grad_cam(model: nn.Module, shape: Sequence[int]) -> bool:
    return grad_cam(model, torch.zeros(2, *shape, device=device_of(model))) is not None


def in_cells(planes: Tensor) -> Tensor:
    """With about the same sums."""
    cells: Tensor = functional.interpolate(planes[:, None], CELLS, mode="bilinear", antialias=True)
    return cells[:, 0] * (planes[0].numel() / CELLS**2)
