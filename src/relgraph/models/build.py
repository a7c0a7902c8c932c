"""From model settings to a classifier, before any weights of ours are in it."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import nn

from relgraph import plugins
from relgraph.errors import InputError
from relgraph.models import networks
from relgraph.models.huggingface import network_from
from relgraph.models.networks import Classifier
from relgraph.models.settings import ModelSettings
from relgraph.models.weights import load_weights
from relgraph.plugins import create_timm_model
from relgraph.runtime.borrowing import unwrapped
from relgraph.settings import Json


def build_classifier(
    settings: ModelSettings,
    shape: Sequence[int],
    n_classes: int,
    published: Path | None = None,
    described: Json | None = None,
) -> Classifier:
    """`published` is the file of pretrained weights. A Hugging Face model is also `described`."""
    if described is not None:
        network, usual = network_from(described["config"]), described["preprocessing"]
        classifier = Classifier(network, **{k: getattr(settings, k) or usual[k] for k in usual})
        if published is not None:
            load_weights(network, published)
    elif settings.timm is not None:
        classifier = _timm_classifier(settings, n_classes, published)
    else:
        if settings.factory is not None:
            network = call_factory(
                settings.factory, plugins.load(settings.factory), **settings.args
            )
        else:
            channels = max(shape[0], len(settings.mean or ()))
            inner_shape = (channels, *(settings.resize or shape[1:]))
            build = {"mlp": networks.mlp, "cnn": networks.cnn}[str(settings.name)]
            network = call_factory(
                str(settings.name), build, inner_shape, n_classes, **settings.args
            )
        classifier = Classifier(network, settings.mean, settings.std, settings.resize)
    if settings.name or settings.timm:  # faster, but another's `.view` may not survive it
        classifier.network.to(memory_format=torch.channels_last)
    return classifier.float().eval()


def call_factory(
    name: str, factory: Callable[..., object], *args: object, **kwargs: object
) -> nn.Module:
    try:
        inspect.signature(factory).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{name} cannot be called with the model's `args`: {error}") from error
    network = factory(*args, **kwargs)
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not {type(network).__name__}")
    return unwrapped(network).eval()


def _timm_classifier(settings: ModelSettings, n_classes: int, published: Path | None) -> Classifier:
    arguments: Json = dict(settings.args)
    if settings.head is not None:
        arguments["num_classes"] = 0
    elif not settings.downloads_weights and settings.classes is None:
        arguments.setdefault("num_classes", n_classes)
    if published is not None:
        # The file is a plain state dict, even of a model that was first published otherwise.
        overlay = {"file": str(published), "custom_load": False}
        arguments |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    network = create_timm_model(str(settings.timm), **arguments)
    usual = network.pretrained_cfg
    resize = settings.resize or usual["input_size"][1:]
    if settings.head is not None:
        with torch.no_grad():
            n_features = network.eval()(torch.zeros(1, arguments.get("in_chans", 3), *resize))
        widths = [n_features.shape[1], *settings.head, n_classes]
        network = networks.with_head(network, networks.dense_head(widths))
    return Classifier(
        network,
        settings.mean or usual["mean"],
        settings.std or usual["std"],
        resize,
    )
