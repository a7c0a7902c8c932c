"""Running a config's attacks outside the pipeline, to fit a guard or to measure one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import nn

from relgraph import plugins
from relgraph.adaptive.settings import AdaptiveSettings
from relgraph.attacks.base import Attack
from relgraph.attacks.built_in import check_feasible
from relgraph.attacks.checked import batch_seed, images_and_labels, prepare_attack, run_attack
from relgraph.attacks.methods.base import Means
from relgraph.config import parse_settings
from relgraph.entries import AttackEntry, Attacks
from relgraph.errors import InputError
from relgraph.guard.inputs.serving import ServingTransform
from relgraph.guard.model_identity import make_probes, witness_preprocessing, wrap
from relgraph.models.networks import Classifier
from relgraph.models.ready import published_transform, ready_network
from relgraph.runtime import device_of, predict_logits
from relgraph.settings import Settings, as_list
from relgraph.storage.tables import MemoryTable, SideBySide, Table, image_shape


class _Listed(Settings):
    attacks: Attacks


@dataclass(frozen=True)
class NamedAttack:
    entry: AttackEntry
    own_surrogate: nn.Module | None
    """For `transfer`, a module that takes the model's inputs."""

    def surrogate(self, model: Classifier) -> nn.Module | None:
        if self.own_surrogate is not None:
            return wrap(self.own_surrogate, **witness_preprocessing(model))
        if (settings := self.entry.second_model) is None:
            return None
        network = ready_network(settings).to(device_of(model))
        served = ServingTransform(published_transform(network), None)
        usual = served.normalisation(None, None) | {"resize": served.size}
        return wrap(network, **{name: getattr(settings, name) or usual[name] for name in usual})


def parse_attacks(given: object, has_guard: bool = False) -> list[NamedAttack]:
    """As in a config, where the `model` of `transfer` may also be a module."""
    listed, modules = list[object](), list[nn.Module | None]()
    for each in cast(list[object], as_list(given)):
        module = each.get("model") if isinstance(each, Mapping) else None
        modules.append(module if isinstance(module, nn.Module) else None)
        listed.append(each if modules[-1] is None else {**each, "model": None})  # type: ignore[dict-item]
    parse_settings(_Listed, {"attacks": listed})  # whose errors say where in the list they are
    attacks = [
        NamedAttack(entry, module)
        for each, module in zip(listed, modules, strict=True)
        for entry in parse_settings(_Listed, {"attacks": [each]}).attacks
    ]
    for attack in attacks:
        entry, second = attack.entry, attack.entry.second_model
        if entry.path:
            raise InputError("a set with a `path` needs the pipeline")
        if isinstance(settings := entry.settings, AdaptiveSettings):
            if not has_guard:
                raise InputError("`adaptive` attacks a fitted guard: give it to `evaluate`")
            if "source" in settings.attacker:
                raise InputError("the attacker with the `source` needs the pipeline")
        if entry.is_transfer and attack.own_surrogate is None and (not second or second.trains):
            raise InputError(
                f"{entry.name} needs a second `model` with weights: a module, or one such as "
                '{"timm": "resnet50.a1_in1k"}. To train one, you need the pipeline'
            )
    return attacks


@dataclass(frozen=True)
class Attacker:
    attack: Attack
    model: Classifier
    levels: int | None
    seed: int

    @classmethod
    def of(
        cls, named: NamedAttack, model: Classifier, examples: Table, levels: int | None, seed: int
    ) -> Self:
        """`examples` are the labelled images that the attacker owns."""
        entry, shape, surrogate = named.entry, image_shape(examples), named.surrogate(model)
        if surrogate is not None:
            ours, theirs = (
                make_probes(each, shape)["logits"].shape[1] for each in (model, surrogate)
            )
            if ours != theirs:
                raise InputError(f"the `model` of {entry.name} has {theirs} outputs, not {ours}")
        created, levels = (
            plugins.create(entry.reference, entry.options),
            None if entry.quantize is False else levels,
        )
        attack = prepare_attack(created, model, Means(examples, surrogate), seed)
        check_feasible(attack, cast(tuple[int, int], shape[1:]), levels)
        return cls(attack, model, levels, seed)

    def copies(self, batch: Table, index: int) -> Table:
        """One of each image, with the columns `is_tried` and `is_usable`, where it succeeded."""
        images, labels = images_and_labels(batch)
        inside = images.clamp(0, 1)  # a transform's resizing may overshoot, in copies as well
        seed = batch_seed(self.seed, index)
        outcome = run_attack(self.attack, self.model, inside, labels, seed, self.levels)
        copies, success = outcome.images + (images - inside), outcome.success
        if not torch.equal(images, inside):
            success &= predict_logits(self.model, copies, len(copies)).argmax(1) != labels
        columns = {"image": copies, "is_tried": outcome.source_correct, "is_usable": success}
        return SideBySide(MemoryTable({k: v.numpy() for k, v in columns.items()}), batch)
