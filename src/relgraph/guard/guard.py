"""A detector for one model: fit it, save it, and get a verdict per image."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from relgraph.config import parse_settings
from relgraph.data.duplicates import Seen, image_digests
from relgraph.errors import CalibrationError, InputError
from relgraph.guard.checkpoint import Checkpoint
from relgraph.guard.images import image_batches, refuse_dropped_images
from relgraph.guard.model_identity import (
    refuse_a_changed_model,
    witness_preprocessing,
    wrap,
)
from relgraph.guard.sample import Sample, images_to_calibrate
from relgraph.guard.serving import ServingTransform
from relgraph.guard.setup import Options, identity_of, preprocessing_of, set_up
from relgraph.guard.state import GuardState
from relgraph.guard.steps import Deadline, run_steps
from relgraph.guard.summary import Summary
from relgraph.runtime import undisturbed
from relgraph.settings import Json
from relgraph.views.settings import DEFAULT_VIEWS
from relgraph.views.store import KEY_BYTES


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
        eps: float | str | None = None,
        attacks: Sequence[str | Json] | None = None,
        witness: str | nn.Module | None = "auto",
        evidence: Mapping[str, bool | str] | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        resize: Sequence[int] | int | None = None,
        views: Sequence[str | Json] | None = None,
        graph: Json | None = None,
        detector: str = "fused",
        max_images: int = 4000,
        time_budget: float | None = None,
        resume: bool | str | Path = True,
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
        also bear on files. `attacks`, `views` and `graph` are written as in a config. Without
        `attacks`, threats are drawn around `eps`, which by default suits the model. `witness` is
        "auto", "trained", a timm name, a module that takes the model's inputs, or None.
        `evidence` turns kinds of evidence on or off, as in {"graphs": True}. `mean`, `std` and
        `resize` are applied before the model. With a `time_budget` in seconds, it uses as many
        images as fit into that. After Ctrl-C the same call resumes, unless `resume` is False;
        a path names the folder for that.
        """
        given = {name: value for name, value in locals().items() if name in Options.model_fields}
        # A `white` of 1 is that of floats, which go by their own depth.
        given |= {"graph": graph or {}, "transform": None, "white": None if white == 1 else white}
        if views is None:
            given["views"] = [*DEFAULT_VIEWS, *["rotate", "blur"] * (detector == "stability")]
        options = parse_settings(Options, {k: v for k, v in given.items() if v is not None})
        if transform is not None and crop is not None:
            raise InputError("give either a `transform` or `crop`")
        if any(e.path or e.is_adaptive or e.is_transfer for e in options.attacks or ()):
            raise InputError("`adaptive`, `transfer` and sets made elsewhere need the pipeline")
        end = time.monotonic() + (options.time_budget or math.inf)
        served = ServingTransform(transform, images)
        with ExitStack() as stack:
            drawn = Sample(images, labels, options.max_images, options.seed, stack)
            form = served.tensor_form(extremes := drawn.extremes(), options, options.crop)
            form.to_unit(extremes)  # refuses values out of range before any work is done
            sample = drawn.split(form, options.fpr, options.seed)
            stack.enter_context(undisturbed())
            classifier = wrap(model, **preprocessing_of(model, options, served))
            fitting = set_up(classifier, sample, options, witness, check_accuracy)
            identity = drawn.fingerprint, repr(form), identity_of(fitting, options)
            checkpoint = stack.enter_context(Checkpoint(identity, options.resume))
            key = np.frombuffer(secrets.token_bytes(KEY_BYTES), np.uint8)
            key = checkpoint.steps.setdefault("/views", {"key": key})["key"]
            extractor = replace(fitting.extractor, key=key.tobytes())
            fitting = replace(fitting, extractor=extractor)
            deadline = Deadline(end, images_to_calibrate(options.fpr) / len(sample))
            outputs, share = run_steps(list(fitting.steps()), checkpoint, deadline, progress)
            fitted, held_back = fitting.learn(outputs)
            fitted, normal = replace(fitted, fpr=options.fpr), fitting.normal_graphs(outputs)
            own = witness if isinstance(witness, nn.Module) and extractor.witness else None
            guard = cls.assemble(fitted, extractor, form, held_back, normal, model, own)
        if progress and share < 1:
            print(f"There was time for {share:.0%} of the images.")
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
        return Summary.of(self.held_back, self.detector, self.extractor.witness)

    def _batches(self, images: object) -> Iterator[torch.Tensor]:
        size = self.extractor.batch_size(self.form.recipe.shape)
        yield from image_batches(images, self.form, size)

    def _score(self, batches: Iterable[torch.Tensor]) -> tuple[np.ndarray, np.ndarray]:
        refuse_a_changed_model(self.given_model, self.extractor.model.preprocessing, self.probes)
        if self.given_witness is not None:
            preprocessing = witness_preprocessing(self.extractor.model)
            refuse_a_changed_model(
                self.given_witness, preprocessing, self.witness_probes, "witness"
            )
        return self.extractor.predict_and_score(self.detector, batches)
