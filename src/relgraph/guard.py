"""A detector for one model: fit it, save it, and get a verdict per image."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import nn

from relgraph import plugins
from relgraph.config import AttackEntry, Views, check_names, parse_settings
from relgraph.data.duplicates import Seen, image_digests
from relgraph.data.recipe import FileSettings
from relgraph.detectors.conformal import images_needed, shortage, threshold
from relgraph.detectors.registry import DETECTORS
from relgraph.errors import InputError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.settings import GraphSettings
from relgraph.guarding.fitting import default_attacks, fit_screen
from relgraph.guarding.images import image_batches, labelled_sample, refuse_dropped_images
from relgraph.guarding.model_identity import make_probes, refuse_a_changed_model, wrap
from relgraph.guarding.served import Served
from relgraph.guarding.store import Contents, load_guard, save_guard
from relgraph.guarding.summary import Summary
from relgraph.models.networks import Classifier
from relgraph.models.settings import Preprocessing
from relgraph.runtime import undisturbed
from relgraph.runtime.borrowing import unwrapped
from relgraph.settings import Count, Index, Positive, Share
from relgraph.views.settings import DEFAULT_VIEWS


class _Options(Preprocessing, FileSettings):
    fpr: Share
    eps: Positive = Field(le=1)
    attacks: list[AttackEntry] = Field(default=[], min_length=1)
    views: Views
    graph: GraphSettings
    detector: Literal["fused", "fused-nograph", "stability"]
    max_images: Count
    crop: bool | None = None
    seed: Index


class Guard:
    """Flags inputs that look adversarial, at a chosen rate of false alarms.

    Make one with `fit` or `load`. `scan` may be called from several threads at once.
    """

    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    @classmethod
    def fit(
        cls,
        model: nn.Module,
        images: Any,
        labels: Any = None,
        fpr: float = 0.05,
        *,
        transform: Any = None,
        eps: float | str = 8 / 255,
        attacks: Sequence[Any] | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        resize: Sequence[int] | int | None = None,
        views: Sequence[Any] = DEFAULT_VIEWS,
        graph: dict[str, Any] | None = None,
        detector: str = "fused",
        max_images: int = 4000,
        white: float | None = None,
        background: Any = None,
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
        served = Served(transform, images)
        sample, classes = labelled_sample(
            images, labels, options.max_images, np.random.default_rng(seed)
        )
        form = served.tensor_form(sample, options, options.crop)
        entries = options.attacks or [
            AttackEntry(**a) for a in default_attacks(options.eps, sample[0].numel())
        ]
        if any(entry.path or entry.is_adaptive for entry in check_names(entries)):
            raise InputError("adaptive attacks and sets made elsewhere need the pipeline")
        detector_kind = plugins.load(DETECTORS[options.detector])
        with undisturbed():
            classifier = wrap(model, **_preprocessing(model, options, served))
            screen, held_back, profile = fit_screen(
                GraphExtractor(classifier, **options.graph.model_dump()),
                detector_kind(),
                options.views,
                entries,
                form.to_unit(sample),
                classes,
                options.fpr,
                seed,
                progress,
                check_accuracy,
            )
            probes = make_probes(classifier, form.recipe.shape)
        guard = cls(Contents(screen, options.fpr, form, held_back, profile, probes, model))
        if progress:
            print(guard.summary)
        return guard

    @classmethod
    @undisturbed()
    def load(cls, path: str | Path, model: nn.Module) -> Self:
        """Refuses a model whose outputs differ from those of the one it was fitted for."""
        return cls(load_guard(path, model))

    def save(self, path: str | Path) -> None:
        """The file holds the secret key of the views: only its owner may read it."""
        save_guard(path, self.contents, {})

    def scan(self, images: Any) -> pd.DataFrame:
        """A row per image: prediction, score, p_value and flagged."""
        contents = self.contents  # one calibration throughout, even if another thread resets it
        if too_few := shortage(len(contents.screen.calibration), contents.fpr):
            raise InputError(f"this guard can flag nothing, since {too_few}. Call `calibrate`")
        refuse_dropped_images(images)
        predictions, scores = self._score(self._batches(images))
        p_values = contents.screen.p_values(scores)
        columns = {"prediction": predictions, "score": scores, "p_value": p_values}
        return pd.DataFrame(columns | {"flagged": p_values <= contents.fpr})

    def calibrate(self, images: Any, fpr: float | None = None) -> None:
        """Reset the threshold from clean images, which need no labels and must be new to it."""
        fpr = self.fpr if fpr is None else fpr
        if not 0 < fpr < 1:
            raise InputError(f"fpr is a share between 0 and 1, not {fpr!r}")
        seen = Seen()
        distinct = (b[seen.are_new(image_digests(b.numpy()))] for b in self._batches(images))
        scores = self._score(distinct)[1]
        if len(scores) < (needed := images_needed(fpr)):
            raise InputError(
                f"a false alarm rate of {fpr:g} needs at least {needed} images, not {len(scores)}. "
                "Identical images count once"
            )
        screen = replace(self.contents.screen, calibration=scores)
        self.contents = replace(self.contents, screen=screen, fpr=fpr)

    def read_image(self, path: str | Path) -> torch.Tensor:
        """Decode a file as `relgraph scan` does, to the CHW tensor that `scan` takes."""
        form = self.contents.form
        return torch.from_numpy(form.from_unit(form.recipe.read(Path(path))))

    @property
    def fpr(self) -> float:
        return self.contents.fpr

    @property
    def threshold(self) -> float:
        """Inputs that score above it are flagged."""
        return threshold(self.contents.screen.calibration, self.fpr)

    @property
    def summary(self) -> Summary:
        """The threats that were measured, and the results on held-back images."""
        return Summary.of(self.contents.held_back, self.contents.screen.calibration, self.fpr)

    def _batches(self, images: Any) -> Iterator[torch.Tensor]:
        form, extractor = self.contents.form, self.contents.screen.analyser.extractor
        yield from image_batches(images, form, extractor.batch_size(form.recipe.shape))

    def _score(self, batches: Iterable[torch.Tensor]) -> tuple[np.ndarray, np.ndarray]:
        screen, contents = self.contents.screen, self.contents
        refuse_a_changed_model(
            contents.given_model, screen.prepared.model.preprocessing, contents.probes
        )
        # A user's generator of batches keeps its own gradients and autocast.
        parts = [undisturbed()(screen.score)(batch) for batch in batches if len(batch)]
        predictions, scores = zip((np.empty(0, np.int64), np.empty(0)), *parts, strict=True)
        return np.concatenate(predictions), np.concatenate(scores)


def _preprocessing(model: nn.Module, options: _Options, served: Served) -> dict[str, Any]:
    if not isinstance(model, nn.Module) or not isinstance(inner := unwrapped(model), Classifier):
        return served.normalisation(options.mean, options.std) | {"resize": options.resize}
    own = inner.preprocessing
    with_transform = served.normalisation(own["mean"], own["std"])
    if options.mean or options.std or options.resize or (with_transform["std"] and not own["std"]):
        raise InputError("the pipeline's model has its `mean`, `std` and `resize` inside")
    return own
