"""What `fused` and `stability` read from an input and its views, in differentiable torch."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, as_tensor

from relgraph.attacks.threat import MISCLASSIFICATION
from relgraph.detectors.base import State
from relgraph.detectors.baselines.mahalanobis import class_distances
from relgraph.detectors.evidence.inputs import Batch
from relgraph.detectors.fused.veto import Veto
from relgraph.graphs.tracing.activations import MAX_WIDTH, thinned

SUMMARY = "summary/"
"""Starts the name of each narrow block, which ends in its kind of evidence."""
LEAD, LOGITS, OPINION, VETO = "lead", "logits", "opinion", "veto"
CHANGES = "activation_change", "degree_change"
AnyBatch = Batch[np.ndarray | Tensor]
_WIDEST_BLOCK = 1280  # bounds a reader's cost on any model


def fused_blocks(inputs: AnyBatch, prepared: State, kinds: Collection[str]) -> dict[str, Tensor]:
    """The summary's columns keep the order that stored fits have: a new kind goes last."""
    own, wide = as_tensor(inputs.logits), dict[str, Tensor]()
    has_views, unsteadiness = "views" in kinds, list[tuple[str, Tensor]]()
    summary = [("views", _logit_summary(inputs)) if has_views else ("confidence", _confidence(own))]
    logits = [_all_logits(inputs) if has_views else own[:, None]]
    if "distances" in kinds:
        summary.append(("distances", _class_distances(inputs, prepared)))
    if "activations" in kinds:
        wide["activation"] = torch.cat([as_tensor(layer) for layer in inputs.activations], 1)
    if "graphs" in kinds:
        wide["degree"] = as_tensor(inputs.graphs.degree)
    if has_views:
        changes = (name for name in CHANGES if name.removesuffix("_change") in wide)
        wide |= {name: as_tensor(inputs.view_statistic(name)) for name in changes}
        distances = as_tensor(inputs.view_statistic("activation_distance"))
        unsteadiness.append(("views", (distances + 1e-4).log()))
        if "graphs" in kinds:
            unsteadiness += [("graphs", values) for values in graph_unsteadiness(inputs)]
    summary += [(kind, values.mean(axis)) for kind, values in unsteadiness for axis in (1, 2)]
    if "texture" in kinds:
        summary.append(("texture", as_tensor(inputs.look("texture"))))
    for kind in (kind for kind in ("occlusion", "grad-cam") if kind in kinds):
        hidden, share = as_tensor(inputs.look(kind)).tensor_split([-1], 1)
        summary.append((kind, _occlusion_summary(own, hidden, share)))
        logits.append(hidden[:, None])
    blocks = {name: thinned(block, _WIDEST_BLOCK) for name, block in wide.items()}
    blocks |= {f"{SUMMARY}{at}/{kind}": block for at, (kind, block) in enumerate(summary)}
    if "witness" in kinds:
        blocks[OPINION] = thinned(as_tensor(inputs.look(OPINION)), max(own.shape[1], MAX_WIDTH))
        blocks[LOGITS] = torch.cat(logits, 1).flatten(1)
    else:
        blocks[LEAD] = MISCLASSIFICATION.margin(logits[0].mean(1), own.argmax(1))[:, None]
    if "robust-witness" in kinds:
        blocks[VETO] = Veto().measure(inputs, prepared)[:, None]
    return {name: block.float() for name, block in blocks.items()}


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


def _confidence(logits: Tensor) -> Tensor:
    top = logits.log_softmax(1).topk(2).values
    return torch.column_stack([(top[:, 0] - top[:, 1] + 1e-3).log(), top[:, 0]])


def _occlusion_summary(own: Tensor, hidden: Tensor, share: Tensor) -> Tensor:
    """Without its patch, an image turns to another class, and is sure of it."""
    before, after = (MISCLASSIFICATION.margin(logits, own.argmax(1)) for logits in (own, hidden))
    sureness, moved = _confidence(hidden), ((hidden - own).var(1) + 1e-6).log()
    changes = (after - before).asinh(), sureness[:, 1] - _confidence(own)[:, 1], moved
    return torch.column_stack([after.asinh(), sureness[:, 0], *changes, (share + 1e-3).log()])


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
