"""The activations that the baselines use, taken from the same forward pass as the graph."""

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.graphs import vocabulary
from relgraph.graphs.network import Network
from relgraph.graphs.rules import NO_NODE
from relgraph.graphs.tape import Call, Tape, record
from relgraph.graphs.weighted import over_positions
from relgraph.runtime import device_of, undisturbed
from relgraph.runtime.borrowing import dtype_of, for_evaluation
from relgraph.storage.columns import is_range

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


def per_image_layers(model: nn.Module, shape: tuple[int, ...]) -> frozenset[int]:
    """The positions of the weighted layers whose input has a row for each image.

    One batch cannot tell: a sequence-first transformer may have as many tokens as it has images.
    """
    tapes = [_record(model, torch.zeros(count, *shape)) for count in (2, 3)]
    first, second = (
        {at for at, pooled in enumerate(tape.observed.values()) if len(pooled) == len(tape.logits)}
        for tape in tapes
    )
    return frozenset(first & second)


def record_activations(
    model: nn.Module, images: Tensor, positions: frozenset[int]
) -> dict[str, np.ndarray]:
    layers = layer_activations(_record(model, images), positions)
    return {name: layer.cpu().numpy() for name, layer in layers.items()}


def _record(model: nn.Module, images: Tensor) -> Tape:
    with undisturbed():
        batch = images.to(device_of(model), dtype_of(model), copy=True)
        return record(for_evaluation(model), batch, (), pool)


def layer_activations(tape: Tape, positions: frozenset[int]) -> dict[str, Tensor]:
    """What enters the weighted layers at `positions`, evenly thinned out, and then the logits."""
    layers = [pooled for at, pooled in enumerate(tape.observed.values()) if at in positions]
    chosen = np.linspace(len(layers) - 1, 0, min(len(layers), MAX_LAYERS - 1)).round().astype(int)
    kept = [thinned(layers[index], MAX_WIDTH) for index in chosen[::-1]] + [tape.logits]
    return {f"layer_{index}": layer.float() for index, layer in enumerate(kept)}


def node_activations(tape: Tape, network: Network) -> Tensor:
    """Each node's value as the next layer reads it, averaged over positions."""
    result = tape.logits.new_zeros((len(tape.logits), network.layout.n_nodes), dtype=torch.float32)
    # Earlier readers overwrite later ones, so a node's first reader decides.
    read = [(network.output, tape.logits)]
    read += [(value, value.read()) for layer in network.layers for value in layer.inputs]
    for value, tensor in read:
        own, per_channel = network.nodes[value], over_positions(tensor.float())
        per_channel = per_channel / tensor[0, 0].numel() if tensor.ndim > 2 else per_channel
        if own[0] != NO_NODE and is_range(own):
            result[:, own[0] : own[-1] + 1] = per_channel
            continue
        nodes, slots, counts = np.unique(own, return_inverse=True, return_counts=True)
        sums = result.new_zeros((len(result), len(nodes)))
        sums.index_add_(1, torch.as_tensor(slots, device=result.device), per_channel)
        real = nodes != NO_NODE
        result[:, nodes[real]] = (sums / sums.new_tensor(counts))[:, real]
    return result[:, : network.layout.n_measured]
