"""The activations of a model's layers, which most detectors read."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.tape import Call, Tape, as_model_input, record, trying_shape
from relgraph.runtime import device_of, fitting_batch, undisturbed
from relgraph.runtime.borrowing import for_evaluation

T = TypeVar("T")
MAX_LAYERS = 12
MAX_WIDTH = 4096  # a covariance grows with its square


def thinned(values: Tensor, width: int) -> Tensor:
    """At most `width` evenly spaced columns."""
    if values.shape[1] <= width:
        return values
    columns = torch.arange(width, device=values.device) * values.shape[1] // width
    return values.gather(1, columns.expand(len(values), -1))


def pool(call: Call, inputs: Tensor) -> Tensor:
    """A weighted layer's input, averaged over positions."""
    if call.name == "conv2d":
        return inputs.mean((-2, -1))
    if inputs.ndim > 2:
        return inputs.flatten(1, -2).mean(1)
    source = call.inputs[0].root or call.inputs[0]
    while source.call is not None and source.call.name in vocabulary.RESHAPES:
        source = source.call.inputs[0]
    if len(source.shape) == 4 and len(inputs) == source.shape[0]:
        return inputs.reshape(*source.shape[:2], -1).mean(2)
    return inputs.clone()


class ActivationRecorder:
    """Runs any model, and keeps what enters its weighted layers."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._per_image: dict[tuple[int, ...], set[int]] = {}
        self._batch_sizes: dict[tuple[tuple[int, ...], torch.device], int] = {}

    def __call__(self, images: Tensor | np.ndarray) -> dict[str, np.ndarray]:
        """The columns `logits`, `prediction`, and `layer_0` onward."""
        return {name: values.cpu().numpy() for name, values in self.on_device(images).items()}

    @undisturbed()
    def on_device(self, images: Tensor | np.ndarray, tape: Tape | None = None) -> dict[str, Tensor]:
        """The same as tensors. A `tape` of these images spares the forward pass."""
        if not len(images):
            blank = self.on_device(torch.zeros(1, *images.shape[1:]))
            return {name: column[:0] for name, column in blank.items()}
        shape, size = images.shape[1:], self.batch_size(images.shape[1:])
        tapes = (self.trace(images[start : start + size]) for start in range(0, len(images), size))
        parts = [self.layers(each, shape) for each in ([tape] if tape else tapes)]
        layers = [torch.cat(layer) for layer in zip(*parts, strict=True)]
        return as_columns(layers) | {"logits": layers[-1], "prediction": layers[-1].argmax(1)}

    def trace(self, images: Tensor | np.ndarray) -> Tape:
        return record(for_evaluation(self.model), as_model_input(self.model, images), (), pool)

    def layers(self, tape: Tape, shape: Sequence[int]) -> list[Tensor]:
        """From a tape that `pool` observed: evenly thinned out, and ending in the logits."""
        usable = self._per_image_layers(tuple(shape))
        layers = [pooled for at, pooled in enumerate(tape.observed.values()) if at in usable]
        chosen = np.linspace(len(layers) - 1, 0, min(len(layers), MAX_LAYERS - 1)).round()
        kept = [thinned(layers[int(index)], MAX_WIDTH) for index in chosen[::-1]]
        return [layer.float() for layer in (*kept, tape.logits)]

    def batch_size(self, shape: Sequence[int]) -> int:
        if (key := (tuple(shape), device_of(self.model))) not in self._batch_sizes:
            with trying_shape(shape) as blank:
                self._batch_sizes[key] = fitting_batch(self.trace(blank).n_bytes // 2, key[1], 256)
        return self._batch_sizes[key]

    def _per_image_layers(self, shape: tuple[int, ...]) -> set[int]:
        """The positions of the weighted layers whose input has a row for each image.

        One batch cannot tell: a sequence-first transformer may have as many tokens as images.
        """
        if shape not in self._per_image:
            with undisturbed():
                tapes = {count: self.trace(torch.zeros(count, *shape)) for count in (2, 3)}
            first, second = (
                {at for at, pooled in enumerate(tape.observed.values()) if len(pooled) == count}
                for count, tape in tapes.items()
            )
            self._per_image[shape] = first & second
        return self._per_image[shape]


def as_columns(layers: Sequence[T]) -> dict[str, T]:
    return {f"layer_{index}": layer for index, layer in enumerate(layers)}
