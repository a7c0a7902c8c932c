"""A network that needs no training, outside the pipeline."""

from torch import nn

from relgraph import plugins
from relgraph.models.build import call_factory
from relgraph.models.huggingface import download_network, download_processor
from relgraph.models.settings import ModelSettings
from relgraph.models.weights import load_weights, rows_of
from relgraph.plugins import create_timm_model


def ready_network(settings: ModelSettings) -> nn.Module:
    """With its published or given weights, and without any preprocessing."""
    if settings.huggingface is not None:
        network = download_network(settings.huggingface)
    elif settings.timm is not None:
        network = _from_timm(settings.timm, settings)
    else:
        factory = str(settings.factory)
        network = call_factory(factory, plugins.load(factory), **settings.args)
    if settings.weights is not None:
        load_weights(network, settings.weights)
    return network.eval()


def published_transform(network: nn.Module) -> object:
    """How its publisher prepares images: timm's settings, a Hugging Face processor, or None."""
    if name := getattr(network, "name_or_path", ""):
        return download_processor(name)
    return getattr(network, "pretrained_cfg", None)


def _from_timm(name: str, settings: ModelSettings) -> nn.Module:
    network = create_timm_model(name, pretrained=settings.weights is None, **settings.args)
    if settings.weights is not None:  # which may be tuned for other classes
        n_classes = rows_of(settings.weights, f"{network.pretrained_cfg['classifier']}.weight")
        if n_classes not in (None, network.num_classes):
            network.reset_classifier(n_classes)
    assert isinstance(network, nn.Module)
    return network
