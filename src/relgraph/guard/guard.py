"""A detector for one model: fit it, save it, and get a verdict per image."""

import logging
import math
import secrets
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from relgraph.config import Among, RateSettings, parse_settings
from relgraph.data.decoding.files import MAX_PIXELS, ImageFile, Limits
from relgraph.data.sources.image_files import image_files
from relgraph.detectors.fitted import FittedDetector
from relgraph.errors import CalibrationError, InputError, printable
from relgraph.guard.assessment import Assessment
from relgraph.guard.attacking import parse_attacks
from relgraph.guard.certifying import certify
from relgraph.guard.checkpoint import Checkpoint
from relgraph.guard.drift import Drift, drift_of
from relgraph.guard.evaluation import measure
from relgraph.guard.hardening import hardened
from relgraph.guard.inputs.containers import as_batch, refuse_dropped_images
from relgraph.guard.inputs.given import PREDICTED, Given
from relgraph.guard.inputs.preparing import prepare
from relgraph.guard.inputs.sample import images_to_calibrate
from relgraph.guard.inputs.stream import MAX_BYTES, Errors, as_folder, pieces_of
from relgraph.guard.ledger import Ledger
from relgraph.guard.model_identity import refuse_a_changed_model, witness_preprocessing
from relgraph.guard.module import GuardedModel
from relgraph.guard.options import USUAL_IMAGES, Options
from relgraph.guard.records import Calibration, HeldBack
from relgraph.guard.setup import identity_of, set_up
from relgraph.guard.state import GuardState
from relgraph.guard.steps import Deadline, run_steps
from relgraph.guard.summary import Summary
from relgraph.guard.verdicts import verdicts_of
from relgraph.runtime import undisturbed
from relgraph.settings import Json
from relgraph.views.settings import DEFAULT_VIEWS
from relgraph.views.store import KEY_BYTES

if TYPE_CHECKING:
    from relgraph.guard.explanation.explanation import Explanation

_log = logging.getLogger(__name__)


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
        among: Among = "all",
        classes: Sequence[str] | None = None,
        transform: object = None,
        eps: float | str | None = None,
        attacks: Sequence[str | Json] | None = None,
        witness: str | nn.Module | None = "auto",
        robust_witness: bool | str | Json | nn.Module | None = "auto",
        certified: bool = False,
        evidence: Mapping[str, bool | str] | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        resize: Sequence[int] | int | None = None,
        views: Sequence[str | Json] | None = None,
        graph: Json | None = None,
        detector: str = "fused",
        max_images: int | None = None,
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

        `images` are a folder, a Dataset, a DataLoader, a list of files, or NCHW as uint8 or as
        floats in [0, 1]. Without labels, or with `labels="predicted"`, the model's own predictions
        stand in for them. `fpr` is a share of "all" clean images, or `among` the "correct" ones.
        `classes` names the model's outputs.
        `transform` says how a file becomes an input: a torchvision pipeline, or timm's or a
        Hugging Face processor's settings. By default it is the dataset's own, or for files the
        one that the model is published with. Tensors are taken as
        already made, with or without its Normalize. `white`, `background`, `upright` and `crop`
        also bear on files. `attacks`, `views` and `graph` are written as in a config. Without
        `attacks`, threats are drawn around `eps`, which by default suits the model. `witness` is
        "auto", "trained", a timm name, a module that takes the model's inputs, or None.
        A `robust_witness` can flag by itself, against an attacker who knows the guard: "auto",
        True, False, its settings, or a robust module of your own. With `certified`, it is trained
        with interval bounds for `eps`, so that `certify` can prove images safe.
        `evidence` turns kinds of evidence on or off, as in {"graphs": True}. `mean`, `std` and
        `resize` are applied before the model. With a `time_budget` in seconds, it uses as many
        images as fit into that. After Ctrl-C the same call resumes, unless `resume` is False;
        a path names the folder for that.
        """
        given = {name: value for name, value in locals().items() if name in Options.model_fields}
        # A `white` of 1 is that of floats, which go by their own depth.
        given |= {"graph": graph or {}, "transform": None, "white": None if white == 1 else white}
        robust = robust_witness if isinstance(robust_witness, nn.Module) else None
        if robust is not None:  # which needs no images to learn from
            given["robust_witness"] = True
            given["max_images"] = USUAL_IMAGES if max_images is None else max_images
        elif robust_witness is None:
            given["robust_witness"] = False
        if views is None:
            given["views"] = [*DEFAULT_VIEWS, *["rotate", "blur"] * (detector == "stability")]
        options = parse_settings(Options, {k: v for k, v in given.items() if v is not None})
        if transform is not None and crop is not None:
            raise InputError("give either a `transform` or `crop`")
        is_named = options.robust_witness is not None and options.robust_witness.model is not None
        if is_named or (robust is not None and certified):
            raise InputError("give a robust model of your own as a module, and without `certified`")
        named = parse_attacks(attacks) if attacks is not None else []
        end = time.monotonic() + (options.time_budget or math.inf)
        with ExitStack() as stack:
            prepared = prepare(model, images, labels, transform, options, stack)
            stack.enter_context(undisturbed())
            fitting = set_up(prepared, options, named, witness)
            identity = prepared.fingerprint, identity_of(fitting, options, robust)
            checkpoint = stack.enter_context(Checkpoint(identity, options.resume))
            key = np.frombuffer(secrets.token_bytes(KEY_BYTES), np.uint8)
            key = checkpoint.steps.setdefault("/views", {"key": key})["key"]
            fitting = hardened(fitting, options, robust, checkpoint, progress)
            extractor = replace(fitting.extractor, key=key.tobytes())
            fitting = replace(fitting, extractor=extractor)
            n_measured = min(len(prepared.sample), options.most_measured)
            deadline = Deadline(end, images_to_calibrate(options.fpr) / n_measured)
            outputs, share = run_steps(list(fitting.steps()), checkpoint, deadline, progress)
            fitted = replace(fitting.learn(outputs), fpr=options.fpr)
            judged, held_back = fitting.records(fitted, outputs, prepared.has_labels)
            guard = cls.assemble(
                fitted,
                extractor,
                prepared.form,
                Calibration(judged, options.among, may_borrow=True),
                held_back,
                prepared.class_names,
                fitting.layout,
                fitting.usual_paths(outputs),
                model,
                witness if isinstance(witness, nn.Module) and extractor.witness else None,
                robust,
            )
        report = f"There was time for {share:.0%} of the images.\n" * (share < 1) + str(
            guard.summary
        )
        _log.info("%s", report)
        if progress:
            print(report)
        return guard

    def scan(
        self,
        images: object,
        *,
        errors: Errors = None,
        max_bytes: float = MAX_BYTES,
        max_pixels: int = MAX_PIXELS,
    ) -> pd.DataFrame:
        """Give a row per image: prediction, score, p_value, flagged, suggested, reason and error.

        It takes PIL images, encoded bytes, open files and paths, alone or in a list; a folder; and
        tensors, arrays and loaders. A file that cannot be judged raises if it is given alone, and
        among others gets a flagged row with its `error`. A bad tensor raises. `errors="flag"` or
        `"raise"` treats them all alike. A file over `max_bytes` or `max_pixels` is not decoded.
        """
        if errors not in (None, "flag", "raise"):
            raise InputError(f'errors is "flag", "raise" or None, not {errors!r}')
        refuse_dropped_images(images)
        detector, size = self._ready_detector(), self.extractor.batch_size(self.form.recipe.shape)
        if folder := as_folder(images):
            images = files = list(image_files(folder))
        verdicts = verdicts_of(
            pieces_of(images, self.form, size, errors, Limits(max_bytes, max_pixels)),
            lambda batch: Assessment(self.extractor, detector, batch).columns(),
            size,
            self.class_names,
        )
        return verdicts.assign(file=list(map(printable, files))) if folder else verdicts

    def module(self) -> nn.Module:
        """The model and the guard as one module, from a tensor of images to a `Guarded`."""

        def assess(images: torch.Tensor) -> Iterator[Assessment]:
            detector, shape = self._ready_detector(), self.form.recipe.shape
            for batch in as_batch(images, shape).split(self.extractor.batch_size(shape)):
                yield Assessment(self.extractor, detector, self.form.to_unit(batch))

        witnesses = filter(None, (self.extractor.witness, self.extractor.robust_witness))
        return GuardedModel(assess, self.extractor.model, *(each.network for each in witnesses))

    def certify(
        self, images: object, labels: object = None, *, eps: float | str | None = None
    ) -> np.ndarray:
        """Give a boolean per image: no change within ε can be both misclassified and unflagged.

        The guard must have been fitted with `certified=True`. `images` and `labels` are as for
        `fit`. `eps` is an L∞ bound on the scale [0, 1], and by default the guard's own. A proof
        holds at the present threshold, so certify again after `calibrate`.
        """
        refuse_dropped_images(images)
        return certify(self, self._ready_detector(), Given(images, labels), eps)

    def explain(self, image: object) -> "Explanation":
        """Show why one image gets its verdict. It takes whatever `scan` takes."""
        from relgraph.guard.explanation.explanation import Explanation  # slow to import

        pieces = pieces_of(image, self.form, 2, "raise", Limits(MAX_BYTES))
        found = [piece.images for piece in islice(pieces, 2) if piece.images is not None]
        if sum(map(len, found)) != 1:
            raise InputError("`explain` takes one image")
        return Explanation(self, self._ready_detector(), found[0])

    def calibrate(
        self,
        images: object = None,
        fpr: float | None = None,
        *,
        labels: object = None,
        among: Among | None = None,
    ) -> None:
        """Reset the threshold from the stored scores, or from clean images that are new to it.

        With `among="correct"`, `fpr` is a share of the correctly classified images, and not of
        "all". That needs labels, and giving `labels` chooses it. Otherwise it stays as it is.
        """
        is_labelled = labels is not None and not isinstance(labels, str)
        among = among or ("correct" if is_labelled else self.calibration.among)
        rate = parse_settings(
            RateSettings, {"fpr": self.fpr if fpr is None else fpr, "among": among}
        )
        if images is not None:
            self._refuse_changed_networks()
            # A loader's second field may be anything, so it is read only where labels are needed.
            labels = PREDICTED if labels is None and rate.among == "all" else labels
            judged = Ledger(self, Given(images, labels)).whole(distinct=True)
            self.set_rate(Calibration(judged, rate.among, may_borrow=False), rate.fpr)
        elif labels is None:
            self.set_rate(replace(self.calibration, among=rate.among), rate.fpr)
        else:
            raise InputError("`labels` need their `images`")

    def evaluate(
        self,
        images: object,
        labels: object = None,
        attacks: object = None,
        *,
        seed: int = 0,
        progress: bool = True,
    ) -> Summary:
        """Measure the guard on clean images that are new to it, and on attacked copies of those.

        `images` and `labels` are as for `fit`. `attacks` lists attacks to run, as in a config, or
        names copies of your own, as in {"mine": copies}. Those are one for each image, in the same
        order or under the same file names; or else (copies, labels), or an `AdversarialSet`.
        """
        refuse_dropped_images(images)
        self._ready_detector()
        return self._summary(measure(self, Given(images, labels), attacks, seed, progress))

    def drift(self, verdicts: object, rate: float = 0.01) -> Drift:
        """Test whether recent traffic still looks like the images of calibration.

        `verdicts` are the rows of earlier scans, or images to scan now. Where nothing has changed,
        the chance of a warning is at most `rate`.
        """
        if not 0 < rate < 1:
            raise InputError(f"rate is a share between 0 and 1, not {rate!r}")
        if (
            isinstance(verdicts, list | deque)
            and verdicts
            and isinstance(verdicts[0], pd.DataFrame)
        ):
            verdicts = pd.concat(verdicts)
        table = verdicts if isinstance(verdicts, pd.DataFrame) else self.scan(verdicts)
        return drift_of(table, self.calibration.images, self.threshold, rate)

    def read_image(self, file: object) -> torch.Tensor:
        """Decode a file as `scan` does, to the CHW tensor that it would judge."""
        return torch.from_numpy(self.form.from_unit(self.form.recipe.read(ImageFile(file))))

    @property
    def fpr(self) -> float:
        """The share of clean images that is flagged, or of the correctly classified ones."""
        return self.detector.fpr

    @property
    def threshold(self) -> float:
        """Inputs that score above it are flagged."""
        return self.detector.threshold

    @property
    def summary(self) -> Summary:
        """The threats that were measured, and the results on held-back images."""
        return self._summary(self.held_back)

    def _summary(self, measured: HeldBack) -> Summary:
        return Summary.of(measured, self.detector, self.extractor, self.n_classes, self.class_names)

    def _ready_detector(self) -> FittedDetector:
        """One calibration for a whole call, even if another thread resets it."""
        detector = self.detector
        try:
            detector.check_calibration()
        except CalibrationError as error:
            raise InputError(
                f"this guard can flag nothing, since {error}. Call `calibrate`"
            ) from None
        self._refuse_changed_networks()
        return detector

    def _refuse_changed_networks(self) -> None:
        refuse_a_changed_model(self.given_model, self.extractor.model.preprocessing, self.probes)
        preprocessing = witness_preprocessing(self.extractor.model)
        for role, (module, probes) in self.own_witnesses.items():
            refuse_a_changed_model(module, preprocessing, probes, role.replace("-", " "))
