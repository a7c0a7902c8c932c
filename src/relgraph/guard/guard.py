"""A detector for one model: fit it, save it, and get a verdict per image."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import nn

from relgraph import plugins
from relgraph.attacks.grid import grid_of
from relgraph.config import Views, parse_settings
from relgraph.data.decoding.recipe import FileSettings
from relgraph.data.duplicates import Seen, image_digests
from relgraph.data.split import Part
from relgraph.detectors.base import Detector
from relgraph.detectors.built_in import DETECTORS
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.evidence.reference import reference_activations
from relgraph.detectors.fitting import fit_detector
from relgraph.entries import AttackEntry, Attacks
from relgraph.errors import CalibrationError, InputError, UndefinedDetectorError
from relgraph.graphs.settings import GraphSettings
from relgraph.guard import fitting
from relgraph.guard.images import image_batches, labelled_sample, refuse_dropped_images
from relgraph.guard.model_identity import refuse_a_changed_model, wrap
from relgraph.guard.serving import ServingTransform
from relgraph.guard.state import GuardState
from relgraph.guard.summary import Summary
from relgraph.models.checks import check_model
from relgraph.models.networks import Classifier
from relgraph.models.settings import Preprocessing
from relgraph.runtime import undisturbed
from relgraph.runtime.borrowing import unwrapped
from relgraph.settings import Count, Index, Json, Positive, Share
from relgraph.storage.tables import Chain
from relgraph.views.settings import DEFAULT_VIEWS
from relgraph.views.store import KEY_BYTES


class _Options(Preprocessing, FileSettings):
    fpr: Share
    eps: Positive = Field(le=1)
    attacks: Attacks | None = None
    views: Views
    graph: GraphSettings
    detector: Literal["fused", "fused-nograph", "stability"]
    max_images: Count
    crop: bool | None = None
    seed: Index


class Guard(GuardState):
    """Flags inputs that look adversarial, at a chosen rate of false alarms.

    Make one with `fit` or `load`. `scan` may be called from several threads at once.
    """

    @classmethod
    def fit(
        cls,
        model: nn.Module,
        images: object,
        labels: object = None,
        fpr: float = 0.05,
        *,
        transform: object = None,
        eps: float | str = 8 / 255,
        attacks: Sequence[str | Json] | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        resize: Sequence[int] | int | None = None,
        views: Sequence[str | Json] = DEFAULT_VIEWS,
        graph: Json | None = None,
        detector: str = "fused",
        max_images: int = 4000,
        white: float | None = None,
        background: str | float | Sequence[float] | None = None,
        upright: bool | None = None,
        crop: bool | None = None,
        check_accuracy: bool = True,
        seed: int = 0,
        progress: bool = True,
    ) -> Self:
        """Attack held-out images, fit a detector to them, and calibrate it.

        `images` are NCHW, as uint8 or as floats in [0, 1]; or a DataLoader of (images, labels).
        `transform` says how a file becomes an input: a torchvision pipeline, or timm's or a
        Hugging Face processor's settings. By default it is the loader's own. Tensors are taken as
        already made, with or without its Normalize. `white`, `background`, `upright` and `crop`
        also bear on files. `attacks`, `views` and `graph` are written as in a config. `eps` sizes
        the default attacks. `mean`, `std` and `resize` are applied before the model.
        """
        given = {name: value for name, value in locals().items() if name in _Options.model_fields}
        # A `white` of 1 is that of floats, which go by their own depth.
        given |= {"graph": graph or {}, "transform": None, "white": None if white == 1 else white}
        options = parse_settings(_Options, {k: v for k, v in given.items() if v is not None})
        if transform is not None and crop is not None:
            raise InputError("give either a `transform` or `crop`")
        served = ServingTransform(transform, images)
        pixels, classes, positions = labelled_sample(
            images, labels, options.max_images, np.random.default_rng(seed)
        )
        form = served.tensor_form(pixels, options, options.crop)
        sample = fitting.split_sample(form.to_unit(pixels), classes, positions, options.fpr, seed)
        levels = grid_of(sample.select(sample.read("part") >= Part.FIT), options.white)
        entries = options.attacks or [
            AttackEntry(**a)
            for a in fitting.default_attacks(options.eps, pixels[0].numel(), levels)
        ]
        if any(entry.path or entry.is_adaptive or entry.is_transfer for entry in entries):
            raise InputError("`adaptive`, `transfer` and sets made elsewhere need the pipeline")
        method: Detector = plugins.create(DETECTORS[options.detector].reference, {})
        with undisturbed():
            classifier = wrap(model, **_preprocessing(model, options, served))
            key = secrets.token_bytes(KEY_BYTES)
            extractor = EvidenceExtractor(
                classifier, method.needs, options.graph, options.views, key
            )
            extractor.batch_size(form.recipe.shape)  # words a wrong shape, or a missing rule
            check_model(classifier, sample, check_accuracy)
            sets = fitting.make_sets(
                extractor, sample, entries, method.learns_from_attacks, levels, seed, progress
            )
            reference = reference_activations(classifier, sample.where("part", Part.REFERENCE))
            try:
                fitted = fit_detector(method, sets, Chain(list(reference)), seed)
            except UndefinedDetectorError as error:
                raise InputError(
                    "no attack fooled the model: give a larger `eps`, or other `attacks`"
                ) from error
            held_back = fitting.score_held_back(fitted, sets, entries)
            normal = fitting.normal_graphs(extractor, sample, sets[0].evidence)
            fitted = replace(fitted, fpr=options.fpr)
            guard = cls.assemble(fitted, extractor, form, held_back, normal, model)
        if progress:
            print(guard.summary)
        return guard

    def scan(self, images: object) -> pd.DataFrame:
        """Give a row per image, with its prediction, score, p_value and whether it is flagged."""
        detector = self.detector  # one calibration throughout, even if another thread resets it
        try:
            detector.check_calibration()
        except CalibrationError as error:
            raise InputError(
                f"this guard can flag nothing, since {error}. Call `calibrate`"
            ) from None
        refuse_dropped_images(images)
        predictions, scores = self._score(self._batches(images))
        columns = {"prediction": predictions, "score": scores, "p_value": detector.p_values(scores)}
        return pd.DataFrame(columns | {"flagged": detector.flags(scores)})

    def calibrate(self, images: object, fpr: float | None = None) -> None:
        """Reset the threshold from clean images, which need no labels and must be new to it."""
        fpr = self.fpr if fpr is None else fpr
        if not 0 < fpr < 1:
            raise InputError(f"fpr is a share between 0 and 1, not {fpr!r}")
        seen = Seen()
        distinct = (b[seen.are_new(image_digests(b.numpy()))] for b in self._batches(images))
        self.detector = self.detector.calibrated(self._score(distinct)[1], fpr)

    def read_image(self, path: str | Path) -> torch.Tensor:
        """Decode a file as `relgraph scan` does, to the CHW tensor that `scan` takes."""
        return torch.from_numpy(self.form.from_unit(self.form.recipe.read(Path(path))))

    @property
    def fpr(self) -> float:
        """The share of clean images that is flagged."""
        return self.detector.fpr

    @property
    def threshold(self) -> float:
        """Inputs that score above it are flagged."""
        return self.detector.threshold

    @property
    def summary(self) -> Summary:
        """The threats that were measured, and the results on held-back images."""
        return Summary.of(self.held_back, self.detector)

    def _batches(self, images: object) -> Iterator[torch.Tensor]:
        size = self.extractor.batch_size(self.form.recipe.shape)
        yield from image_batches(images, self.form, size)

    def _score(self, batches: Iterable[torch.Tensor]) -> tuple[np.ndarray, np.ndarray]:
        refuse_a_changed_model(self.given_model, self.extractor.model.preprocessing, self.probes)
        return self.extractor.predict_and_score(self.detector, batches)


def _preprocessing(model: nn.Module, options: _Options, served: ServingTransform) -> Json:
    if not isinstance(model, nn.Module) or not isinstance(inner := unwrapped(model), Classifier):
        return served.normalisation(options.mean, options.std) | {"resize": options.resize}
    inside = inner.preprocessing
    with_transform = served.normalisation(inside["mean"], inside["std"])
    adds_normalisation = with_transform["std"] and not inside["std"]
    if options.mean or options.std or options.resize or adds_normalisation:
        raise InputError("the pipeline's model has its `mean`, `std` and `resize` inside")
    return inside
