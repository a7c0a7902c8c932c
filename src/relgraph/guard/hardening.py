"""Giving a guard its robust witness."""

import sys
from dataclasses import replace

from torch import nn

from relgraph.data.split import Part
from relgraph.detectors.robust.choice import (
    budget_for,
    divided,
    given_robust_witness,
    odds_for_share,
)
from relgraph.detectors.robust.training import train_witness, untrained_witness
from relgraph.detectors.settings import ROBUST_OPINION
from relgraph.guard.checkpoint import Checkpoint
from relgraph.guard.fitting import Fitting
from relgraph.guard.model_identity import witness_preprocessing, wrap
from relgraph.guard.options import Options
from relgraph.models.training import load_state_arrays
from relgraph.runtime import device_of
from relgraph.storage.tables import image_shape

_STEP = "/robust-witness"


def hardened(
    fitting: Fitting, options: Options, given: nn.Module | None, kept: Checkpoint, progress: bool
) -> Fitting:
    """With the robust witness that its detector needs, if it needs one."""
    if ROBUST_OPINION not in fitting.detector.needs:
        return fitting
    settings = options.hardening(has_witness=True)
    model, sample = fitting.extractor.model, fitting.sample
    assert settings is not None
    reference = sample.where("part", Part.TRAIN, Part.REFERENCE)
    examples, tried = divided(reference, sample.where("part", Part.FIT), trains=given is None)
    eps = settings.eps or options.eps or fitting.eps or budget_for(model, reference)
    if given is not None:
        network = wrap(given, **witness_preprocessing(model))
        witness = given_robust_witness(network, type(given).__name__, model, reference, eps)
    else:
        shape, seed = image_shape(sample), options.seed
        witness = untrained_witness(model, shape, settings.side, options.certified, eps, seed)
        if _STEP in kept.steps:
            load_state_arrays(witness.network, kept.steps[_STEP])
            witness.ready(device_of(model))
        else:
            if progress:
                print(f"Training the robust witness on {len(examples)} images.", file=sys.stderr)
            train_witness(witness, model, examples, settings.epochs, seed)
            kept.add(_STEP, witness.stored()[1])
    extractor = replace(fitting.extractor, robust_witness=witness)
    return replace(fitting, extractor=extractor, odds=odds_for_share(witness, tried, settings))
