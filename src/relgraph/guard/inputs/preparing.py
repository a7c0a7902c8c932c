"""From the model and the images that `Guard.fit` is given to a labelled sample in parts."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from relgraph.data.decoding.files import ImageFile
from relgraph.data.decoding.recipe import Recipe
from relgraph.errors import InputError
from relgraph.graphs.tracing.tape import trying_shape
from relgraph.guard.inputs.given import Given
from relgraph.guard.inputs.sample import Sample
from relgraph.guard.inputs.serving import ServingTransform
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.guard.model_identity import wrap
from relgraph.guard.options import Options
from relgraph.models.classes import published_names
from relgraph.models.networks import Classifier
from relgraph.models.ready import published_transform
from relgraph.runtime import batch_size, predict_logits, undisturbed
from relgraph.runtime.borrowing import unwrapped
from relgraph.settings import Json
from relgraph.storage.tables import Table, image_shape

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    model: Classifier
    form: TensorForm
    sample: Table
    """Without labels, the model's predictions stand in for them."""
    has_labels: bool
    class_names: list[str] | None
    fingerprint: object


def prepare(
    model: nn.Module,
    images: object,
    labels: object,
    transform: object,
    options: Options,
    stack: ExitStack,
) -> Prepared:
    """The sample lasts until `stack` closes."""
    given = Given(images, labels, options.most_measured + options.n_spare, options.seed)
    served = ServingTransform(transform, images)
    # A Hugging Face model is never meant to see pixels as they are, unlike a user's tuned timm one.
    lacks_processor = hasattr(model, "name_or_path") and not (options.mean or options.std)
    is_unprepared = given.files is not None or lacks_processor
    if is_unprepared and served.is_unknown:
        if options.crop is None and not options.resize:
            served = _as_published(model, options)
        elif not (options.mean or options.std):  # only the resizing is the user's own
            published = _as_published(model, options).normalisation(None, None)
            options = options.model_copy(update=published)
    with undisturbed():
        classifier = wrap(model, **_preprocessing(model, options, served))
    drawing = options.most_measured, options.seed, stack, options.n_spare
    if given.files is None:
        drawn = Sample(given.batches(None), *drawing)
        form = served.tensor_form(extremes := drawn.extremes(), options, options.crop)
        form.to_unit(extremes)  # refuses values out of range before any work is done
    else:
        recipe, as_bytes = _recipe_for(given.files, classifier, served, options)
        drawn = Sample(given.batches(recipe, as_bytes), *drawing)
        form = TensorForm(recipe)
    n_outputs = _count_outputs(classifier, form.recipe.shape)
    names = options.classes or published_names(unwrapped(model), n_outputs)
    if names is not None and len(names) != n_outputs:
        raise InputError(f"`classes` has {len(names)} names, and the model {n_outputs} outputs")
    known, their_names = given.true_classes(drawn.labels, n_outputs, names)
    classes = _predictions(classifier, drawn.table(form), options) if known is None else known
    sample = drawn.split(form, classes, options.fpr, options.seed, options.most_measured)
    identity = drawn.fingerprint, classes.tobytes(), repr(form)
    return Prepared(classifier, form, sample, known is not None, names or their_names, identity)


def _as_published(model: nn.Module, options: Options) -> ServingTransform:
    try:
        transform = published_transform(unwrapped(model)) if isinstance(model, nn.Module) else None
    except InputError as error:
        raise InputError(f"give the model's `transform`, since {error}") from error
    served = ServingTransform(transform, None)
    if transform is not None:
        _log.info("files are prepared as the model's publisher prepares them")
    if options.mean or options.std:
        served.leave_out_normalisation()
    return served


def _preprocessing(model: nn.Module, options: Options, served: ServingTransform) -> Json:
    if not isinstance(model, nn.Module) or not isinstance(inner := unwrapped(model), Classifier):
        return served.normalisation(options.mean, options.std) | {"resize": options.resize}
    inside = inner.preprocessing
    with_transform = served.normalisation(inside["mean"], inside["std"])
    adds_normalisation = with_transform["std"] and not inside["std"]
    if options.mean or options.std or options.resize or adds_normalisation:
        raise InputError("the pipeline's model has its `mean`, `std` and `resize` inside")
    return inside


def _recipe_for(
    files: Sequence[ImageFile], model: Classifier, served: ServingTransform, options: Options
) -> tuple[Recipe, bool]:
    """With the channels that the model takes, whichever the files have."""
    chosen = files, options, options.crop, model.resize
    recipe, as_bytes = served.file_recipe(*chosen, 3 if len(model.mean) == 3 else None)
    try:
        _count_outputs(model, recipe.shape)
    except InputError as refusal:
        recipe, as_bytes = served.file_recipe(*chosen, 1 if recipe.shape[0] == 3 else 3)
        try:
            _count_outputs(model, recipe.shape)
        except InputError:
            raise InputError(f"{refusal}. Give a `transform`, or its size as `resize`") from None
    return recipe, as_bytes


def _count_outputs(model: Classifier, shape: Sequence[int]) -> int:
    with trying_shape(shape) as blank:
        return predict_logits(model, blank, len(blank)).shape[1]


@undisturbed()
def _predictions(model: Classifier, images: Table, options: Options) -> np.ndarray:
    size = batch_size(model, image_shape(images))
    parts = [predict_logits(model, batch.read("image"), size) for batch in images.batches(size)]
    predictions = torch.cat([logits.argmax(1) for logits in parts]).numpy()
    if options.check_accuracy and len(np.unique(predictions)) < 2:
        raise InputError(
            f"the model gives every image the class {predictions[0]}. The likely causes are "
            "normalisation (`mean` and `std`, or the `transform`), and a final sigmoid"
        )
    return predictions
