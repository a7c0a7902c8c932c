"""What `fused` and `stability` read from an input and its views, in differentiable torch."""

import numpy as np
import torch
from torch import Tensor, as_tensor

from relgraph.detectors.base import State
from relgraph.detectors.baselines.mahalanobis import class_distances
from relgraph.detectors.evidence.inputs import Batch
from relgraph.graphs.tracing.activations import thinned

SUMMARY = "summary"
CHANGES = ACTIVATION_CHANGE, DEGREE_CHANGE = "activation_change", "degree_change"
AnyBatch = Batch[np.ndarray | Tensor]
_WIDEST_BLOCK = 1280  # bounds a reader's cost on any model


def fused_blocks(inputs: AnyBatch, prepared: State, with_graphs: bool) -> dict[str, Tensor]:
    def statistic(name: str) -> Tensor:
        return as_tensor(inputs.view_statistic(name))

    summary = [_logit_summary(inputs), _class_distances(inputs, prepared)]
    unsteadiness = [(statistic("activation_distance") + 1e-4).log()]
    wide = {
        "activation": torch.cat([as_tensor(layer) for layer in inputs.activations], 1),
        ACTIVATION_CHANGE: statistic(ACTIVATION_CHANGE),
    }
    if with_graphs:
        unsteadiness += graph_unsteadiness(inputs)
        wide |= {
            "degree": as_tensor(inputs.graphs.degree),
            DEGREE_CHANGE: statistic(DEGREE_CHANGE),
        }
    summary += [values.mean(axis) for values in unsteadiness for axis in (1, 2)]
    blocks = {name: thinned(block, _WIDEST_BLOCK) for name, block in wide.items()}
    return {
        name: block.float() for name, block in (blocks | {SUMMARY: torch.cat(summary, 1)}).items()
    }


def graph_unsteadiness(inputs: AnyBatch) -> list[Tensor]:
    """How far degrees and edges move, each as (inputs × views × layers) on a log scale."""
    distance, overlap = (
        as_tensor(inputs.view_statistic(n)) for n in ("degree_distance", "edge_overlap")
    )
    return [(distance + 1e-4).log(), (1.001 - overlap).log()]


def margins(inputs: AnyBatch) -> Tensor:
    """The predicted class's lead: on the input itself, and then on each view."""
    logits = _all_logits(inputs)
    predicted = logits[:, :1].argmax(2, keepdim=True).expand(-1, logits.shape[1], 1)
    return logits.gather(2, predicted)[..., 0] - logits.scatter(2, predicted, -torch.inf).amax(2)


def _all_logits(inputs: AnyBatch) -> Tensor:
    logits = torch.cat(
        [as_tensor(inputs.logits)[:, None], as_tensor(inputs.view_statistic("logits"))], 1
    )
    return logits - logits.mean(2, keepdim=True)


def _logit_summary(inputs: AnyBatch) -> Tensor:
    logits, leads = _all_logits(inputs), margins(inputs)
    original, views = logits[:, 0], logits[:, 1:]
    top, ranking = original.topk(min(3, original.shape[1]))
    change = views.mean(1) - original
    softmax_change = (views.softmax(2) - original.softmax(1)[:, None]).abs().sum(2)
    scalars = [
        (leads[:, 0] + 1e-3).log(),
        change.scatter(1, ranking[:, :1], -torch.inf).amax(1),
        (change.square().mean(1) + 1e-8).sqrt(),
        ((views - views.mean(1, keepdim=True)).square().mean((1, 2)) + 1e-8).log(),
    ]
    columns = [leads.asinh(), (softmax_change + 1e-4).log(), top, change.gather(1, ranking)]
    return torch.cat([*columns, torch.stack(scalars, 1)], 1)


def _class_distances(inputs: AnyBatch, prepared: State) -> Tensor:
    """Per layer, the distance to the predicted class, and its ratio to the nearest other's."""
    predicted = as_tensor(inputs.logits).argmax(1, keepdim=True)
    is_predicted = predicted.new_tensor(prepared["classes"]) == predicted
    # In torch: after a product, numpy's threads spin on the cores that the next batch needs.
    activations = list(map(as_tensor, inputs.activations))
    logs = torch.stack(class_distances(activations, prepared), 1).log()
    # Where the reference lacks the predicted class, or has no other, the nearest stands in.
    to_predicted, to_other = (
        logs.where((mask | ~mask.any(1, keepdim=True))[:, None], torch.inf).amin(2)
        for mask in (is_predicted, ~is_predicted)
    )
    return torch.cat([to_predicted, to_predicted - to_other], 1)
