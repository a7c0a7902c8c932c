"""Measuring a guard on a user's images, with attacks that are run here or were run elsewhere."""

import logging
import math
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from tqdm.auto import tqdm

from relgraph.adaptive.defence import Defence
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.adaptive.trial import Trial
from relgraph.attacks.checked import batch_seed
from relgraph.attacks.grid import grid_of
from relgraph.attacks.store import AdversarialSet
from relgraph.errors import InputError
from relgraph.guard.attacking import Attacker, NamedAttack, parse_attacks
from relgraph.guard.inputs.containers import is_image
from relgraph.guard.inputs.given import Given
from relgraph.guard.inputs.sample import Sample
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.guard.ledger import Ledger
from relgraph.guard.records import UNKNOWN, HeldBack, Judged
from relgraph.guard.state import GuardState
from relgraph.runtime import batch_size, undisturbed
from relgraph.settings import Json, as_list
from relgraph.storage.tables import MemoryTable, SideBySide, Table, image_shape

_Outcome = tuple[np.ndarray, Json]
"""The scores of the copies that fool the model, and what is known of their threat."""
_log = logging.getLogger(__name__)


def measure(
    guard: GuardState, given: Given, attacks: object, seed: int, progress: bool
) -> HeldBack:
    made_elsewhere, to_run = _sorted_out(attacks)
    ledger, outcomes = Ledger(guard, given), dict[str, _Outcome]()
    with ExitStack() as stack:
        sample = Sample(ledger.passing(), math.inf, seed, stack) if to_run else None
        if not len(clean := ledger.so_far() if to_run else ledger.whole()):
            raise InputError("there are no images")
        for name, copies in made_elsewhere.items():
            outcomes[name] = _of_copies(guard, name, copies, given, clean)
        if sample is not None:
            images = sample.table(TensorForm(guard.form.recipe))
            labels = MemoryTable({"label": clean.truth[images.read("source_id")]})
            for named in to_run:
                job = guard, named, SideBySide(labels, images), seed, progress
                if named.entry.is_adaptive:
                    outcomes |= dict(_of_adaptive(*job))
                else:
                    outcomes[named.entry.name] = _of_attack(*job)
    attacked, threats = ({name: each[at] for name, each in outcomes.items()} for at in (0, 1))
    return HeldBack(clean, cast(Any, attacked), cast(Any, threats))


def _sorted_out(attacks: object) -> tuple[dict[str, object], list[NamedAttack]]:
    """A mapping names copies that were made elsewhere, unless it is an attack's settings."""
    if hasattr(attacks, "shape") or isinstance(attacks, AdversarialSet):
        raise InputError('give your copies a name, as in {"mine": copies}')
    copies, settings = dict[str, object](), []
    for each in cast(list[object], as_list(attacks) or []):
        names_a_method = isinstance(each, Mapping) and isinstance(
            each.get("method", each.get("name")), str
        )
        if isinstance(each, Mapping) and not names_a_method:
            copies |= {str(name): value for name, value in each.items()}
        else:
            settings.append(each)
    to_run = parse_attacks(settings, has_guard=True) if settings else []
    for name in copies.keys() & {named.entry.name for named in to_run}:
        raise InputError(f"two attacks are named {name!r}")
    return copies, to_run


@undisturbed()
def _of_attack(
    guard: GuardState, named: NamedAttack, images: Table, seed: int, progress: bool
) -> _Outcome:
    """The attacker may learn from the very images that it attacks, which only helps it."""
    model, entry = guard.extractor.model, named.entry
    _log.info("attacking with %s", entry.name)
    attacker = Attacker.of(named, model, images, grid_of(images, guard.form.recipe.white), seed)
    batches = _batches(images, entry.max_images, batch_size(model, image_shape(images)), seed)
    scores, n_tried = [], 0
    for index, batch in enumerate(tqdm(batches, entry.name, disable=not progress, leave=False)):
        copies = attacker.copies(batch, index)
        fooling = torch.from_numpy(copies.where("is_usable", 1).read("image"))
        scores.append(guard.extractor.predict_and_score(guard.detector, [fooling])[1])
        n_tried += int(copies.read("is_tried").sum())
    return np.concatenate(scores), entry.description() | {"n_tried": n_tried}


def _of_adaptive(
    guard: GuardState, named: NamedAttack, images: Table, seed: int, progress: bool
) -> Iterator[tuple[str, _Outcome]]:
    """At the guard's own rate. Several attackers or budgets each get a row."""
    entry, defence = named.entry, Defence(guard.detector, guard.extractor)
    levels = None if entry.quantize is False else grid_of(images, guard.form.recipe.white)
    variants = list(cast(AdaptiveSettings, entry.settings).singly())
    for settings in variants:
        trial = Trial(defence, settings, levels, images)
        (attacker,), (eps,) = settings.attacker, settings.eps
        name = entry.name + f"-{attacker}-{eps:.3g}" * (len(variants) > 1)
        batches = _batches(images, entry.max_images, trial.batch_size(image_shape(images)), seed)
        scores, n_tried = [], 0
        for index, batch in enumerate(tqdm(batches, name, disable=not progress, leave=False)):
            found = trial(batch, batch_seed(seed, index))
            scores.append(found["adaptive_score"][np.isfinite(found["adaptive_score"])])
            n_tried += int(found["source_correct"].sum())
        threat = {"method": "adaptive", "family": attacker, "eps": eps, "n_tried": n_tried}
        yield name, (np.concatenate(scores), threat)


def _batches(images: Table, most: int | None, size: int, seed: int) -> list[Table]:
    # A folder is sorted by class, so a prefix of it would be no fair sample.
    rows = np.sort(np.random.default_rng(seed).permutation(len(images))[:most])
    return list(images.select(rows).batches(size))


def _of_copies(
    guard: GuardState, name: str, copies: Any, sources: Given, clean: Judged
) -> _Outcome:
    if isinstance(copies, AdversarialSet):
        form, given = TensorForm(guard.form.recipe), Given(copies.images, copies.label)
        guard = replace(guard, form=form)  # a set is never normalised
    else:
        is_pair = isinstance(copies, tuple) and len(copies) == 2 and not is_image(copies[1])
        given = Given(*copies) if is_pair else Given(copies, None)
    judged = Ledger(guard, given).whole()
    if (rows := _source_rows(given, judged, sources, clean)) is not None:
        labels, is_tried = clean.truth[rows], (clean.truth == clean.predictions)[rows]
    elif len(judged) and (judged.labels != UNKNOWN).all():
        labels, is_tried = judged.labels, np.ones(len(judged), bool)
    else:
        raise InputError(
            f"{name} has {len(judged)} copies, which cannot be matched to the {len(clean)} images. "
            "Give one for each image, in the same order or under the same file name, or give "
            "their own labels"
        )
    threat = {"method": "external", "family": name, "eps": None, "n_tried": int(is_tried.sum())}
    return judged.scores[is_tried & (judged.predictions != labels)], threat


def _source_rows(given: Given, judged: Judged, sources: Given, clean: Judged) -> np.ndarray | None:
    """Each copy's row among the clean images, where that is known."""
    if given.folder and sources.folder:
        for key in (str, posixpath.basename):
            row_of = {key(name): row for row, name in enumerate(sources.names)}
            if len(row_of) == len(clean) and set(map(key, given.names)) <= row_of.keys():
                return np.array([row_of[key(name)] for name in given.names])
        return None
    if given.folder or len(judged) != len(clean):
        return None
    agrees = (judged.labels == UNKNOWN) | (judged.labels == clean.truth)
    return np.arange(len(clean)) if agrees.all() else None
