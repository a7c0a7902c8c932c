"""Image classifiers of Hugging Face's transformers. No code of a repository's own is ever run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from relgraph import plugins
from relgraph.errors import InputError
from relgraph.settings import Json

# These can name a kernel for transformers to download.
_CHOOSES_CODE = "_implementation"


def download_network(name: str) -> nn.Module:
    """`name` is a repository's, or a folder that `save_pretrained` wrote."""
    with _transformers(name) as transformers:
        settings, _ = transformers.PretrainedConfig.get_config_dict(name)
        network, loaded = transformers.AutoModelForImageClassification.from_pretrained(
            name,
            config=_config(transformers, settings),
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(loaded["missing_keys"]):
        raise InputError(f"{name} is no trained classifier: it has no weights for {missing[0]}")
    assert isinstance(network, nn.Module)
    return network.eval()


def download_processor(name: str) -> Any:
    with _transformers(name) as transformers:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def network_from(settings: Json) -> nn.Module:
    """With random weights, from its `config.to_dict()`. Downloads nothing."""
    with _transformers(str(settings.get("model_type"))) as transformers:
        network: nn.Module = transformers.AutoModelForImageClassification.from_config(
            _config(transformers, settings), trust_remote_code=False
        )
    return network


def _config(transformers: Any, settings: Json) -> Any:
    if "model_type" not in settings:
        raise ValueError("it has no config.json with a `model_type`")
    return transformers.AutoConfig.for_model(**_without_code(settings))


def _without_code(settings: Json) -> Json:
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if _CHOOSES_CODE not in str(key)
    }


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    plugins.require_extra("transformers", "huggingface", "a Hugging Face model")
    import transformers

    try:
        yield transformers
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"transformers cannot load {name!r}: {str(error)[:500]}") from error
