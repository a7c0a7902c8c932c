"""What a guard consists of, and its file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self, TypeVar, get_args

import numpy as np
from torch import nn

from relgraph import plugins
from relgraph.data.decoding.recipe import Recipe
from relgraph.data.decoding.steps import AnyStep, Fit
from relgraph.detectors.built_in import DETECTORS, EvidenceKind
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.robust.witness import RobustWitness
from relgraph.detectors.witness.networks import Witness
from relgraph.errors import InputError, StoreError
from relgraph.graphs.layout import Layout
from relgraph.graphs.settings import GraphSettings
from relgraph.graphs.store import stored_layout
from relgraph.guard.inputs.tensor_form import TensorForm
from relgraph.guard.model_identity import (
    as_fitted,
    make_probes,
    refuse_another_witness,
    witness_preprocessing,
    wrap,
)
from relgraph.guard.records import Calibration, HeldBack, Judged
from relgraph.models.networks import Classifier
from relgraph.runtime import device_of, undisturbed
from relgraph.settings import Json
from relgraph.storage.header import Format
from relgraph.storage.tensors import Arrays, read_tensors, under_prefix, with_prefix, write_tensors
from relgraph.views.settings import View

GUARD = Format("guard", 6, is_private=True)
_FURTHER = "changed", "classes", "proven"
W = TypeVar("W", Witness, RobustWitness)
_ROLES = "witness", "robust-witness"


@dataclass(eq=False, repr=False)
class GuardState:
    detector: FittedDetector
    extractor: EvidenceExtractor
    form: TensorForm
    calibration: Calibration
    """All its images. The detector has the scores of those that the rate is counted among."""
    held_back: HeldBack
    class_names: list[str] | None
    """The name of each of the model's outputs, where they are known. You may set them."""
    layout: Layout | None
    """Of the model's graphs. None, with an empty `profile`, if it has none."""
    profile: Arrays
    """Each class's usual paths. Before version 4, it had degrees instead."""
    probes: Arrays
    given_model: nn.Module
    """As the user holds it, and may still change it. It is not saved."""
    own_witnesses: dict[str, tuple[nn.Module, Arrays]]
    """Likewise a "witness" and a "robust-witness" that are the user's own, each with its probes."""

    @classmethod
    def assemble(
        cls,
        detector: FittedDetector,
        extractor: EvidenceExtractor,
        form: TensorForm,
        calibration: Calibration,
        held_back: HeldBack,
        class_names: list[str] | None,
        layout: Layout | None,
        profile: Arrays,
        given_model: nn.Module,
        given_witness: nn.Module | None = None,
        given_robust_witness: nn.Module | None = None,
    ) -> Self:
        shape, preprocessing = form.recipe.shape, witness_preprocessing(extractor.model)
        own = {
            role: (module, make_probes(wrap(module, **preprocessing), shape))
            for role, module in zip(_ROLES, (given_witness, given_robust_witness), strict=True)
            if module is not None
        }
        records = calibration, held_back, class_names, layout, profile
        guard = cls(
            detector,
            extractor,
            form,
            *records,
            make_probes(extractor.model, shape),
            given_model,
            own,
        )
        guard.set_rate(calibration, detector.fpr)
        return guard

    def set_rate(self, calibration: Calibration, fpr: float) -> None:
        calibration, held_back = calibration.enough_for(fpr, self.held_back)
        self.detector = self.detector.calibrated(calibration.scores, fpr)
        self.calibration, self.held_back = calibration, held_back

    @property
    def n_classes(self) -> int:
        return int(self.probes["logits"].shape[1])

    @classmethod
    @undisturbed()
    def load(
        cls,
        path: str | Path,
        model: nn.Module,
        witness: nn.Module | None = None,
        robust_witness: nn.Module | None = None,
    ) -> Self:
        """Open a saved guard. A model whose outputs differ from the fitted one's is refused.

        Nothing is downloaded. Give a `witness` or `robust_witness` again if it was your own module.
        """
        header, arrays = read_tensors(path, GUARD)
        if "unusable" in header:
            raise StoreError(f"{path} holds no guard, since its detector is {header['unusable']}")
        if header["detector"] not in DETECTORS:  # a file never chooses code to run
            raise StoreError(f"{path} holds the unknown detector {header['detector']!r}")
        method = plugins.create(DETECTORS[header["detector"]].reference, _options(header))
        prepared, state, profile, probes = (
            under_prefix(name, arrays) for name in ("prepared", "fitted", "profile", "probes")
        )
        classifier = wrap(model, **header["preprocessing"])
        extractor = EvidenceExtractor(
            classifier,
            method.needs,
            GraphSettings(**{"max_edges": None} | header["graph"]),  # no budget until version 5
            [View(**view) for view in header["views"]],
            arrays["key"].tobytes(),
            _witness(Witness, "witness", header, arrays, classifier, witness, path),
            header.get("heatmap_depth"),
            _witness(
                RobustWitness, "robust-witness", header, arrays, classifier, robust_witness, path
            ),
        )
        own = {
            role: (module, under_prefix(f"{role}-probes", arrays))
            for role, module in zip(_ROLES, (witness, robust_witness), strict=True)
            if module is not None
        }
        extractor = as_fitted(extractor, probes, layout := stored_layout(header), path)
        calibration, held_back = _records(header, arrays)
        detector = FittedDetector(method, prepared, state, calibration.scores, header["fpr"])
        records = calibration, held_back, header.get("class_names"), layout, profile
        return cls(detector, extractor, _form(header), *records, probes, model, own)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. It holds a secret key, so only its owner may read it."""
        self.write(path, {})

    def write(self, path: str | Path, provenance: Json) -> None:
        detector, extractor, held_back = self.detector, self.extractor, self.held_back
        reference = "{0.__module__}:{0.__name__}".format(type(detector.detector))
        fields = provenance | {
            "heatmap_depth": extractor.heatmap_depth,
            "fpr": detector.fpr,
            "among": self.calibration.among,
            "may_borrow": self.calibration.may_borrow,
            "class_names": self.class_names and list(self.class_names),
            "detector": next(name for name in DETECTORS if DETECTORS[name].reference == reference),
            "options": detector.detector.model_dump(mode="json"),
            "graph": extractor.graph.model_dump(),
            "layout": self.layout and asdict(self.layout),
            "views": [view.model_dump() for view in extractor.views],
            "recipe": self.form.recipe.model_dump(),
            "tensors": {"mean": self.form.mean, "std": self.form.std},
            "preprocessing": extractor.model.preprocessing,
            "threats": held_back.threats,
        }
        arrays = {
            "key": np.frombuffer(extractor.key, np.uint8),
            **with_prefix("calibration", vars(self.calibration.images)),
            **with_prefix("held-back", vars(held_back.clean)),
            **{f"held-back/{n}": v for n in _FURTHER if (v := getattr(held_back, n)) is not None},
            **with_prefix("attacked", held_back.attacked),
            **with_prefix("prepared", detector.prepared),
            **with_prefix("fitted", detector.state),
            **with_prefix("profile", self.profile),
            **with_prefix("probes", self.probes),
        }
        for role, witness in zip(
            _ROLES, (extractor.witness, extractor.robust_witness), strict=True
        ):
            fields[role], weights = witness.stored() if witness else (None, {})
            arrays |= with_prefix(role, weights)
        for role, (_, probes) in self.own_witnesses.items():
            arrays |= with_prefix(f"{role}-probes", probes)
        write_tensors(path, GUARD, fields, arrays)


def _options(header: Json) -> Json:
    """Until version 3, a detector's name said which evidence it read."""
    if header["format_version"] >= 3 or header["detector"] not in ("fused", "fused-nograph"):
        return dict(header["options"])
    read = {"views", "activations", "distances", *["graphs"] * (header["detector"] == "fused")}
    return {"evidence": {kind: kind in read for kind in get_args(EvidenceKind)}}


def _records(header: Json, arrays: Arrays) -> tuple[Calibration, HeldBack]:
    """Until version 4, a calibration was its scores alone."""
    images = Judged.of(under_prefix("calibration", arrays) or {"scores": arrays["calibration"]})
    calibration = Calibration(images, header.get("among", "all"), header.get("may_borrow", False))
    attacked = {name: arrays[f"attacked/{name}"] for name in header["threats"]}
    kept = under_prefix("held-back", arrays)
    further = {name: kept[name] for name in _FURTHER if name in kept}
    return calibration, HeldBack(Judged.of(kept), attacked, header["threats"], **further)


def _witness(
    kind: type[W],
    role: str,
    header: Json,
    arrays: Arrays,
    model: Classifier,
    given: nn.Module | None,
    path: str | Path,
) -> W | None:
    fields, words, argument = header.get(role), role.replace("-", " "), role.replace("-", "_")
    if fields and fields["kind"] == "given":
        if given is None:
            raise InputError(
                f"{path} was fitted with a {words} of your own, a {fields['name']}: "
                f"give it to Guard.load as `{argument}`"
            )
        network = wrap(given, **witness_preprocessing(model))
        refuse_another_witness(network, under_prefix(f"{role}-probes", arrays), path)
        return kind(network, **fields)
    if given is not None:
        raise InputError(
            f"{path} was not fitted with a {words} of your own: leave `{argument}` out"
        )
    weights, shape = under_prefix(role, arrays), _form(header).recipe.shape
    return kind.restore(fields, weights, shape, device_of(model)) if fields else None


def _form(header: Json) -> TensorForm:
    if header["format_version"] > 1:
        return TensorForm(Recipe(**header["recipe"]), **header["tensors"])
    decoding = header["decoding"]
    steps: list[AnyStep] = [Fit(size=decoding["shape"][1:], crop=decoding["crop"])]
    is_usual = (decoding["white"], decoding["dtype"]) in ((255, "uint8"), (1, "float32"))
    white = None if is_usual else decoding["white"]
    return TensorForm(Recipe(shape=decoding["shape"], steps=steps, upright=True, white=white))
