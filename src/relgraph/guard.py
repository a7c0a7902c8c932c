"""A detector for one model: fit it, save it, and get a verdict per image."""

from collections.abc import Sequence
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
from relgraph.data.decoding import Decoding
from relgraph.data.store import to_unit_range
from relgraph.detectors.conformal import images_needed, threshold
from relgraph.detectors.registry import DETECTORS
from relgraph.errors import InputError
from relgraph.graphs.extractor import GraphExtractor
from relgraph.graphs.settings import GraphSettings
from relgraph.guarding.fitting import default_attacks, fit_screen
from relgraph.guarding.images import image_batches, labelled_sample
from relgraph.guarding.store import Contents, load_guard, make_probes, save_guard, wrap
from relgraph.guarding.summary import Summary
from relgraph.models.networks import Classifier
from relgraph.models.settings import Preprocessing
from relgraph.settings import Count, Index, Positive, Share
from relgraph.views.settings import DEFAULT_VIEWS


class _Options(Preprocessing):
    fpr: Share
    eps: Positive = Field(le=1)
    attacks: list[AttackEntry] = Field(default=[], min_length=1)
    views: Views
    graph: GraphSettings
    detector: Literal["fused", "fused-nograph", "stability"]
    max_images: Count
    white: Positive
    crop: bool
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
        eps: float | str = 8 / 255,
        attacks: Sequence[Any] | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        resize: Sequence[int] | int | None = None,
        views: Sequence[Any] = DEFAULT_VIEWS,
        graph: dict[str, Any] | None = None,
        detector: str = "fused",
        max_images: int = 4000,
        white: float = 255,
        crop: bool = True,
        seed: int = 0,
        progress: bool = True,
    ) -> Self:
        """Attack held-out images, fit a detector to them, and calibrate it.

        `images` are NCHW, as uint8 or as floats in [0, 1]; or a DataLoader of (images, labels).
        `attacks`, `views` and `graph` are written as in a config. `eps` sizes the default attacks.
        `mean`, `std` and `resize` are applied before the model. `white` and `crop` say how image
        files are decoded later.
        """
        given = {name: value for name, value in locals().items() if name in _Options.model_fields}
        options = parse_settings(
            _Options, {k: v for k, v in given.items() if v is not None} | {"graph": graph or {}}
        )
        sample, classes = labelled_sample(
            images, labels, options.max_images, np.random.default_rng(seed)
        )
        entries = options.attacks or [
            AttackEntry(**a) for a in default_attacks(options.eps, sample[0].numel())
        ]
        if any(entry.path or entry.is_adaptive for entry in check_names(entries)):
            raise InputError("adaptive attacks and sets made elsewhere need the pipeline")
        if isinstance(model, Classifier) and (options.mean or options.std or options.resize):
            raise InputError("the pipeline's model has its `mean`, `std` and `resize` inside")
        model = wrap(model, mean=options.mean, std=options.std, resize=options.resize)
        extractor = GraphExtractor(model, **options.graph.model_dump())
        kind = plugins.load(DETECTORS[options.detector])
        screen, held_back, profile = fit_screen(
            extractor, kind(), options.views, entries, sample, classes, options.fpr, seed, progress
        )
        shape: Any = tuple(sample.shape[1:])
        decoding = Decoding(
            shape, options.white, crop, "uint8" if options.white == 255 else "float32"
        )
        guard = cls(
            Contents(screen, options.fpr, decoding, held_back, profile, make_probes(model, shape))
        )
        if progress:
            print(guard.summary)
        return guard

    @classmethod
    def load(cls, path: str | Path, model: nn.Module) -> Self:
        """Refuses a model whose outputs differ from those of the one it was fitted for."""
        return cls(load_guard(path, model))

    def save(self, path: str | Path) -> None:
        """The file holds the secret key of the views: keep it from whoever sends the images."""
        save_guard(path, self.contents, {})

    def scan(self, images: Any) -> pd.DataFrame:
        """A row per image: prediction, score, p_value and flagged."""
        contents = self.contents  # one calibration throughout, even if another thread resets it
        predictions, scores = self._score(images)
        p_values = contents.screen.p_values(scores)
        columns = {"prediction": predictions, "score": scores, "p_value": p_values}
        return pd.DataFrame(columns | {"flagged": p_values <= contents.fpr})

    def calibrate(self, images: Any, fpr: float | None = None) -> None:
        """Reset the threshold from clean images, which need no labels and must be new to it."""
        fpr = self.fpr if fpr is None else fpr
        if not 0 < fpr < 1:
            raise InputError(f"fpr is a share between 0 and 1, not {fpr!r}")
        scores = self._score(images)[1]
        if len(scores) < (needed := images_needed(fpr)):
            raise InputError(
                f"a false alarm rate of {fpr:g} needs at least {needed} images, not {len(scores)}"
            )
        screen = replace(self.contents.screen, calibration=scores)
        self.contents = replace(self.contents, screen=screen, fpr=fpr)

    def read_image(self, path: str | Path) -> torch.Tensor:
        """Decode a file as `relgraph scan` does, to the CHW tensor that `scan` takes."""
        decoding = self.contents.decoding
        return torch.from_numpy(to_unit_range(decoding.read(Path(path)), decoding.white))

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

    def _score(self, images: Any) -> tuple[np.ndarray, np.ndarray]:
        screen, shape = self.contents.screen, self.contents.decoding.shape
        batches = image_batches(images, shape, screen.analyser.extractor.batch_size(shape))
        parts = [screen.score(batch) for batch in batches if len(batch)]
        predictions, scores = zip((np.empty(0, np.int64), np.empty(0)), *parts, strict=True)
        return np.concatenate(predictions), np.concatenate(scores)
