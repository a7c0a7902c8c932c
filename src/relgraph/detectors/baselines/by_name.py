"""Any detector of pytorch-ood, as a class of this module with the same name and parameters."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import torch
from pydantic import JsonValue, create_model
from pytorch_ood import api
from pytorch_ood import detector as library
from torch import Tensor, nn
from torch.utils.data import DataLoader

from relgraph.detectors.base import Detector, State
from relgraph.detectors.baselines.model_parts import Encoder, last_layer, stages
from relgraph.detectors.evidence.inputs import Inputs, Reference
from relgraph.errors import InputError, UndefinedDetectorError
from relgraph.runtime import batch_size, device_of, seeded_with_numpy
from relgraph.settings import Json, Number

_NAMES = {name for name, found in vars(library).items() if inspect.isclass(found)}
_UNSUPPLIED = {
    "MCM": "a CLIP model's text embeddings",
    "NACUE": "a choice of the model's layers",
    "RankFeat": "the model cut in two at a feature map",
    "WeightedEBO": "class weights from its own training",
}
_SUPPLIED = {"model", "encoder", "backbone", "head", "w", "b", "feature_layers", "num_classes"}
_FUNCTIONS = {"detector", "criterion", "param_filter"}
_DEFAULTS = {"p": 0.9, "d": None}  # where the library has none: DICE's sparsity, ViM's dimension
_ON_IMAGES = {"ODIN", "MahalanobisODIN", "MCD"}


class _Named(Detector):
    """The library's object cannot be saved as arrays, so it lasts only as long as its job."""

    needs, learns_from_attacks = {"images", "model", "reference", "gpu"}, False
    algorithm: ClassVar[type[api.Detector]]
    _fitted: api.Detector
    _encode: Callable[[Tensor], Tensor]

    def prepare(self, reference: Reference, seed: int) -> State:
        evidence = reference.first(len(reference.labels))
        model, table = Inputs(evidence, self.needs).model, evidence.table
        sample = torch.tensor(table.select(slice(2)).read("image")).to(device_of(model))
        self._encode, parts = self._parts(model, sample)
        taken = inspect.signature(self.algorithm).parameters
        given = parts | {name: v for name, v in self.model_dump().items() if v is not None}

        def load(rows: list[int]) -> tuple[Tensor, Tensor]:
            images, labels = (torch.tensor(table.select(rows).read(c)) for c in ("image", "label"))
            return self._encode(images.to(sample.device)), labels

        rows: Any = range(len(table))
        loader = DataLoader(rows, batch_size(model, sample.shape[1:]), collate_fn=load)
        try:
            with seeded_with_numpy(seed):
                self._fitted = self.algorithm(**{n: given[n] for n in taken if n in given})
                self._fitted.to(sample.device)
                if self.algorithm.requires_fit:
                    self._fitted.fit(loader)
        except (ValueError, RuntimeError, AssertionError, IndexError) as error:
            raise UndefinedDetectorError(f"pytorch-ood cannot fit it: {error}") from error
        return {}

    def measure(self, inputs: Inputs, prepared: State) -> Tensor:
        images, scores = torch.tensor(inputs.images), []
        for batch in images.split(batch_size(inputs.model, images.shape[1:])):
            with seeded_with_numpy(0):
                encoded = self._encode(batch.to(device_of(inputs.model)))
                scores.append(self._fitted.predict(encoded).detach().cpu().double())
        limit = torch.finfo(torch.float32).max  # some give infinity to what is far out
        return torch.cat(scores).clamp(-limit, limit)

    def _parts(self, model: nn.Module, sample: Tensor) -> tuple[Callable[[Tensor], Tensor], Json]:
        """What the library is given in place of an image, and the modules that go with that."""
        if issubclass(self.algorithm, api.LogitsDetector):
            return torch.no_grad()(model.__call__), {"model": nn.Identity()}
        if issubclass(self.algorithm, api.StructuredDetector):
            *layers, logits = stages(model, sample)
            parts = {"model": layers, "feature_layers": layers, "head": logits}
            return torch.clone, parts | {"num_classes": model(sample).shape[1]}
        if self.algorithm.__name__ in _ON_IMAGES:
            return torch.clone, {"model": model, "encoder": Encoder(model)}
        head = last_layer(model, sample)
        parts = {"model": head, "head": head, "w": head.weight.data, "b": head.bias.data}
        parts |= {"encoder": nn.Identity(), "d": max(1, head.in_features // 2)}
        if issubclass(self.algorithm, api.FeatureMapsDetector):
            as_maps = nn.Unflatten(1, (-1, 1, 1))
            parts |= {"backbone": as_maps, "head": nn.Sequential(nn.Flatten(), head)}
        return torch.no_grad()(Encoder(model).__call__), parts


def __getattr__(name: str) -> type[_Named]:
    if name.startswith("_"):
        raise AttributeError(name)
    if name in _UNSUPPLIED:
        raise InputError(f"pytorch-ood's {name} needs {_UNSUPPLIED[name]}: wrap it as a plug-in")
    if name not in _NAMES:
        spelled = {known.lower(): known for known in _NAMES}.get(name.lower())
        hint = f"write it as {spelled}" if spelled else f"it has {', '.join(sorted(_NAMES))}"
        raise InputError(f"pytorch-ood has no {name!r}: {hint}")
    return _wrap(name)


@cache
def _wrap(name: str) -> type[_Named]:
    algorithm, fields = getattr(library, name), dict[str, Any]()
    for key, parameter in inspect.signature(algorithm).parameters.items():
        if key not in _SUPPLIED | _FUNCTIONS and parameter.kind is not parameter.VAR_KEYWORD:
            default = _DEFAULTS[key] if parameter.default is parameter.empty else parameter.default
            kinds = {float: Number, type(None): JsonValue}
            fields[key] = kinds.get(type(default), type(default)), default
    base = type(name, (_Named,), {"__module__": __name__, "algorithm": algorithm})
    return create_model(name, __base__=base, **fields)
