"""Any classifier as the separate modules that another library asks for."""

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.errors import UndefinedDetectorError
from relgraph.runtime.features import WeightedLayers, with_features

_MOST_STAGES = 6


class Encoder(nn.Module):
    """The model up to its last weighted layer."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return with_features(self.model, images).features


@torch.no_grad()
def last_layer(model: nn.Module, sample: Tensor) -> nn.Linear:
    """A copy of it."""
    with WeightedLayers(len(sample)) as layers:
        model(sample)
    if not layers.found or layers.found[-1].inputs[0].numel() != layers.found[-1].weight[0].numel():
        raise UndefinedDetectorError("the model does not end in a dense layer")
    _, weight, bias = layers.found[-1]
    head = nn.Linear(weight[0].numel(), len(weight)).to(weight.device)
    head.weight.copy_(weight.flatten(1))
    head.bias.copy_(torch.zeros_like(head.bias) if bias is None else bias)
    return head


class _Stage(nn.Module):
    """The first runs the whole model. Each gives one of the results of that run."""

    def __init__(self, index: int, model: nn.Module | None, results: list[Tensor]) -> None:
        super().__init__()
        self._index, self._model, self._results = index, model, results

    def forward(self, images: Tensor) -> Tensor:
        if self._model is not None:
            with WeightedLayers(len(images)) as layers:
                logits = self._model(images)
            self._results[:] = [*(_as_maps(layer.inputs) for layer in layers.found), logits]
        return self._results[self._index]


def _as_maps(values: Tensor) -> Tensor:
    """Tokens and plain vectors have their channels last."""
    if values.ndim == 4:
        return values.contiguous()
    return values.reshape(len(values), -1, 1, values.shape[-1]).movedim(3, 1).contiguous()


@torch.no_grad()
def stages(model: nn.Module, sample: Tensor) -> list[nn.Module]:
    """Called in turn, they give what enters evenly spaced weighted layers, and then the logits."""
    results: list[Tensor] = []
    _Stage(0, model, results)(sample)
    if len(results) < 2:
        raise UndefinedDetectorError("none of the model's weighted layers can be seen")
    chosen = np.unique(np.linspace(len(results) - 2, 0, _MOST_STAGES, endpoint=False).round())
    indices = [*chosen.astype(int).tolist(), -1]
    return [_Stage(at, None if order else model, results) for order, at in enumerate(indices)]
