"""The model stage: train or adopt a classifier."""

from pathlib import Path

import torch
from torch import nn

from relgraph.data.store import Dataset
from relgraph.errors import InputError, RelgraphError
from relgraph.models.build import build_classifier
from relgraph.models.checks import check_model, refuse_batch_statistics
from relgraph.models.classes import names_of_outputs, output_indices, published_names
from relgraph.models.networks import Classifier, Reordered
from relgraph.models.settings import MODEL, PUBLISHED, ModelSettings
from relgraph.models.store import load_model
from relgraph.models.training import Objective, cross_entropy, state_arrays, train
from relgraph.models.weights import load_weights
from relgraph.pipeline.stages.labels import relabel
from relgraph.pipeline.stages.parameters import PrepareModel
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import batch_size, device_of, predict_logits, seeded, select_device
from relgraph.storage.atomic import remove_partial_files
from relgraph.storage.header import Format
from relgraph.storage.reader import Shard
from relgraph.storage.tables import Table
from relgraph.storage.tensors import read_header, write_tensors
from relgraph.storage.writer import write_shard

_FEATURES = Format("features", 1)
_IMAGES_FOR_ACCURACY = 2000


def model_for(task: Task[object], name: str = "model") -> Classifier:
    """A job's model, on its device. The store's digest ties the factory to the user's config."""
    path = task.input(name)
    factory = read_header(path, MODEL)["parameters"]["model"].get("factory")
    return load_model(path, select_device(task.device), factory)


def second_model_for(
    task: Task[object], name: str = "second-model"
) -> tuple[nn.Module, list[int] | None]:
    """With its outputs in the first model's order, and the ones that both have unless all."""
    models = {each: read_header(task.input(each), MODEL) for each in ("model", name)}
    (first, second), model = (
        (h["label_of_class"] for h in models.values()),
        model_for(task, name),
    )
    n_first, n_second = (header["n_outputs"] for header in models.values())
    if first == second and n_first == n_second:
        return model, None
    return Reordered(model, second, first, n_first).to(device_of(model)).eval(), first


def prepare_model(task: Task[PrepareModel], objective: Objective = cross_entropy) -> None:
    settings = ModelSettings(**task.parameters.model, weights=task.locations.get("weights"))
    dataset = Dataset(task.input("dataset"))
    published = task.input("published") if settings.downloads_weights else None
    described = None
    if published and settings.huggingface:
        described = read_header(published, PUBLISHED)["huggingface"]
    with seeded(task.seed):
        sizes = dataset.shape, len(dataset.classes)
        model = build_classifier(settings, *sizes, published, described)
    refuse_batch_statistics(model.network)
    if settings.weights is not None:
        load_weights(model.network, settings.weights)
    n_outputs = _count_outputs(model, dataset)
    is_as_published = not settings.trains and settings.weights is None
    known = published_names(model.network, n_outputs) if is_as_published else None
    indices = output_indices(settings, dataset.classes, n_outputs, known)
    known = known or names_of_outputs(dataset.classes, indices, n_outputs)
    if settings.subset:
        model.outputs = torch.tensor(indices)
    label_of_class = list(range(len(indices))) if settings.subset else indices
    model.to(select_device(task.device))

    # Undeclared, so that they outlive a failed job.
    checkpoint, features = (
        task.outputs["model"].with_name(name) for name in ("checkpoint.safetensors", "features.zip")
    )
    if settings.trains:
        # A second model learns from the reference part, where the first needs no training split.
        examples = relabel(dataset.reference, label_of_class).select(
            slice(settings.train.max_images)
        )
        trained: nn.Module = model
        if settings.head is not None and not settings.finetune:
            examples = _backbone_features(model, examples, dataset.shape, features)
            trained = model.network.get_submodule("head")
        train(trained, examples, settings.train, task.seed, checkpoint, objective)

    sample = relabel(dataset.held_out, label_of_class).select(slice(_IMAGES_FOR_ACCURACY))
    names = dict(zip(label_of_class, dataset.classes, strict=True))
    print(check_model(model, sample, settings.check_accuracy, settings.trains, names))
    fields = {
        **task.provenance,
        "shape": dataset.shape,
        "n_dataset_classes": len(dataset.classes),
        "label_of_class": label_of_class,
        "n_outputs": len(indices) if settings.subset else n_outputs,
        "class_names": [known[at] for at in indices] if known and settings.subset else known,
        "huggingface": described,
        "outputs": indices if settings.subset else None,
    }
    write_tensors(task.outputs["model"], MODEL, fields, state_arrays(model))
    for leftover in (checkpoint, features):
        leftover.unlink(missing_ok=True)
        remove_partial_files(leftover)


def _count_outputs(model: Classifier, dataset: Dataset) -> int:
    try:
        return predict_logits(model, dataset.held_out.select(slice(2)).read("image"), 2).shape[1]
    except RelgraphError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"the model does not take this dataset's images, of shape {dataset.shape}: set the "
            f"model's `resize`, `mean` and `std`, or the dataset's `channels`. It says: {error}"
        ) from error


def _backbone_features(
    model: Classifier, examples: Table, shape: tuple[int, ...], path: Path
) -> Table:
    """Run the frozen backbone once, into a file whose `image` column holds the features."""
    if not path.exists():
        backbone = model.network.get_submodule("backbone")
        with write_shard(path, _FEATURES, {}) as shard, torch.no_grad():
            for batch in examples.batches(batch_size(model, shape)):
                images = torch.from_numpy(batch.read("image")).to(device_of(model))
                features = backbone(model.preprocess(images)).cpu().numpy()
                shard.append({"image": features, "label": batch.read("label")})
    return Shard(path, _FEATURES)
