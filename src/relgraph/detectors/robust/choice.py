"""Whether there is a robust witness, which images it learns from, and which it is tried on."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from relgraph.attacks.checked import images_and_labels, run_attack
from relgraph.attacks.drawn.inputs import usual_budget
from relgraph.attacks.engine.losses import Aim
from relgraph.attacks.engine.regions import Box
from relgraph.attacks.engine.search import Schedule, Search
from relgraph.attacks.methods.gradient import Pgd
from relgraph.attacks.threat import Threat, log_odds
from relgraph.detectors.robust.settings import RobustSettings
from relgraph.detectors.robust.witness import RobustWitness
from relgraph.detectors.statistics.ranking import classifies
from relgraph.detectors.witness.choice import Audition, are_photos
from relgraph.errors import InputError
from relgraph.runtime import device_of, undisturbed
from relgraph.storage.tables import Chain, Table, image_shape
from relgraph.storage.tensors import Arrays

_MOST_TRIED, _IMAGES_TO_TRY, _STEPS = 1000, 8, 8
_MOST_UNASKED = 0.8  # with more, twice as many patches get past the other evidence


def is_wanted(settings: RobustSettings, images: Table) -> bool:
    """On photos, one takes minutes and tens of thousands of images to train."""
    return not (settings.where_cheap and are_photos(image_shape(images)))


def budget_for(model: nn.Module, reference: Table) -> float:
    """That of the drawn threats, which a model without gradients does not have."""
    with suppress(InputError):
        return usual_budget(model, reference)
    return 8 / 255


def divided(reference: Table, fit: Table, trains: bool) -> tuple[Table, Table]:
    """The images to train on, and those of the fit part that choose its share of false alarms."""
    n_tried = len(fit) // 3 if trains and len(reference) < len(fit) else len(fit)
    n_tried = min(n_tried, _MOST_TRIED)
    lent = fit.select(slice(n_tried, len(fit) if len(reference) < len(fit) else 0))
    return Chain([reference, lent]), fit.select(slice(n_tried))


@undisturbed()
def given_robust_witness(
    network: nn.Module, name: str, model: nn.Module, reference: Table, eps: float
) -> RobustWitness:
    audition = Audition(model, reference)
    if not classifies(audition.of_given(network), audition.labels, audition.logits.shape[1]):
        raise InputError(
            "the robust witness must give logits of the model's classes, in the same order, and "
            "be right far more often than chance"
        )
    try:  # its share of the false alarms is chosen by attacking it
        images, labels = images_and_labels(reference.select(slice(_IMAGES_TO_TRY)))
        run_attack(Pgd(eps=eps, steps=1), network, images.clamp(0, 1), labels)
    except InputError as error:
        raise InputError(f"the robust witness cannot be tried, since {error}") from error
    return RobustWitness(network, "given", eps, {}, name)


def odds_for_share(witness: RobustWitness, tried: Table, settings: RobustSettings) -> Arrays:
    """Its least odds, and the `most` of the false alarms that it may get."""
    most = _MOST_UNASKED if settings.where_cheap else 1.0
    return least_odds(witness, tried) | {"most": np.array([most])}


def least_odds(witness: RobustWitness, images: Table) -> Arrays:
    """Each image's `source_id`, and its label's log-`odds` at the worst."""
    odds = [np.empty(0, np.float32)]
    for batch in images.batches(witness.batch_size(image_shape(images))):
        pixels, labels = images_and_labels(batch)
        if witness.kind == "certified":
            odds.append(witness.least_odds(pixels, labels, witness.eps).numpy())
        else:
            odds.append(_odds_under_attack(witness, pixels, labels).numpy())
    return {"source_id": images.read("source_id"), "odds": np.concatenate(odds)}


@undisturbed()
def _odds_under_attack(witness: RobustWitness, images: Tensor, labels: Tensor) -> Tensor:
    images, labels = images.to(device := device_of(witness.network)), labels.to(device).long()
    region = Box.around(images.clamp(0, 1), witness.eps, random_start=False)
    schedule = Schedule.of(images, _STEPS, witness.eps / 2, decay=0.8)
    with torch.enable_grad():
        copies = Search(region, Aim.of(Threat(), labels), schedule).run(witness.network)
    return log_odds(witness(copies), labels).cpu()
