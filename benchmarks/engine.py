"""python -m benchmarks.engine results/NAME: the engine's attacks beside their peers.

Without a folder, it takes the small CNN on digits.
"""

import argparse
import contextlib
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

from benchmarks.subjects import Subject, digit_subject, stored_subject
from benchmarks.timing import print_header, print_row, race
from relgraph import plugins
from relgraph.attacks.built_in import ATTACKS, threat_of
from relgraph.attacks.checked import prepare_attack
from relgraph.attacks.engine.transformations import RandomChanges
from relgraph.attacks.grid import onto_grid
from relgraph.attacks.methods.adapters import TorchattacksModel
from relgraph.attacks.methods.base import Means
from relgraph.attacks.threat import Norm
from relgraph.runtime.features import with_features

Maker = Callable[[], Tensor]
_ALL_CHANGES = ("warp", "flip", "blur", "noise")


class _Calling(nn.Module):
    def __init__(self, model: nn.Module, before: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.before, self.training = model, before, False

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.before(images.contiguous()))


class Peers:
    """Each gives other libraries' versions of one attack, with our budget and number of steps."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.model, self.eps = subject, subject.model, subject.eps
        self.given = self.x, self.y = subject.images, subject.labels
        self.in_foolbox = foolbox.PyTorchModel(self.model, (0, 1), "cpu")
        self.n_classes = self.model(self.x[:1]).shape[1]
        self.in_art = PyTorchClassifier(
            self.model, nn.CrossEntropyLoss(), self.x.shape[1:], self.n_classes, clip_values=(0, 1)
        )

    def torchattacks(self, name: str, *settings: object, model: nn.Module | None = None) -> Maker:
        adapted = TorchattacksModel(model or self.model)  # or PGDL2 fails on channels-last
        return lambda: getattr(torchattacks, name)(adapted, *settings)(*self.given)

    def foolbox(self, name: str, eps: float, **settings: object) -> Maker:
        attack = getattr(foolbox.attacks, name)(**settings)
        return lambda: attack.run(self.in_foolbox, *self.given, epsilon=eps)

    def art(self, attack: evasion.FastGradientMethod, **more: np.ndarray) -> Maker:
        return lambda: torch.from_numpy(attack.generate(self.x.numpy(), self.y.numpy(), **more))

    def projected(self, theirs: str, foolboxs: str, eps: float) -> dict[str, Maker]:
        return {
            "torchattacks": self.torchattacks(theirs, eps, eps / 8, 20),
            "foolbox": self.foolbox(foolboxs, eps, steps=20, rel_stepsize=1 / 8),
        }

    def low_frequency(self) -> Tensor:
        """No peer has it, so this is torchattacks' PGD on the coarse change."""

        def enlarged(coarse: Tensor) -> Tensor:
            change = nn.functional.interpolate(2 * coarse - 1, self.x.shape[2:], mode="bilinear")
            return (self.x + 4 * self.eps * change).clamp(0, 1)

        start = torch.full_like(self.x[..., ::4, ::4], 0.5)
        return enlarged(
            torchattacks.PGD(_Calling(self.model, enlarged), 0.5, 1 / 16, 20)(start, self.y)
        )

    def sparse(self, count: int) -> Tensor:
        copies = foolbox.attacks.L0FMNAttack(steps=60).run(self.in_foolbox, *self.given)
        return copies.where((Norm.L0.sizes(copies - self.x) <= count)[:, None, None, None], self.x)

    def mimic(self) -> Tensor:
        """Towards the features of the nearest example of another class."""
        examples = torch.tensor(self.subject.examples.read("image"))
        theirs, ours = (with_features(self.model, images) for images in (examples, self.x))
        distances = torch.cdist(ours.features, theirs.features) / theirs.features.norm(dim=1)
        nearest = distances.masked_fill(theirs.logits.argmax(1) == self.y[:, None], torch.inf)
        layers = nn.Sequential(*(m for m in self.model.modules() if not list(m.children())))
        classifier = PyTorchClassifier(
            layers, nn.CrossEntropyLoss(), self.x.shape[1:], self.n_classes, clip_values=(0, 1)
        )
        attack = evasion.FeatureAdversariesPyTorch(
            classifier, 2 * self.eps, layer=len(layers) - 2, max_iter=40, batch_size=len(self.x),
            step_size=self.eps / 8, verbose=False,
        )  # fmt: skip
        return torch.from_numpy(
            attack.generate(self.x.numpy(), examples[nearest.argmin(1)].numpy())
        )

    def patch(self) -> Maker:
        mask = np.zeros(self.x.shape[1:], np.float32)
        mask[:, 9:15, 9:15] = 1
        attack = evasion.ProjectedGradientDescentPyTorch(
            self.in_art, eps=1.0, eps_step=0.1, max_iter=40, batch_size=len(self.x), verbose=False
        )
        return self.art(attack, mask=mask)

    def universal_patch(self) -> Tensor:
        examples = self.subject.examples.select(slice(960))
        attack = evasion.AdversarialPatchPyTorch(
            self.in_art, rotation_max=0, scale_min=0.25, scale_max=0.25, max_iter=5,
            patch_shape=(self.x.shape[1], 8, 8), patch_location=(9, 9), patch_type="square",
            learning_rate=0.1, targeted=False, verbose=False,
        )  # fmt: skip
        attack.generate(examples.read("image"), examples.read("label"))
        return torch.from_numpy(attack.apply_patch(self.x.numpy(), 8 / self.x.shape[-1]))

    def cases(self) -> list[tuple[str, dict, dict[str, Maker]]]:
        eps, l2, second = self.eps, self.subject.l2, self.subject.surrogate
        varied = _Calling(self.model, lambda x: RandomChanges.of(_ALL_CHANGES, x)(x))
        fgsm = {
            "torchattacks": self.torchattacks("FGSM", eps),
            "foolbox": self.foolbox("FGSM", eps),
        }
        diverse = self.torchattacks("DIFGSM", 4 * eps, eps / 2, 40, 1.0, model=second)
        universal = {"size": 8, "place": (9, 9), "universal": True}
        return [
            ("fgsm", {"eps": eps}, fgsm),
            ("bim", {"eps": eps}, self.projected("BIM", "LinfBasicIterativeAttack", eps)),
            ("pgd", {"eps": eps}, self.projected("PGD", "LinfPGD", eps)),
            ("pgd-l2", {"eps": l2}, self.projected("PGDL2", "L2PGD", l2)),
            (
                "eot",
                {"eps": 2 * eps},
                {
                    "torchattacks": self.torchattacks(
                        "EOTPGD", 2 * eps, eps / 6, 30, 2, model=varied
                    )
                },
            ),
            ("mimic", {"eps": 2 * eps}, {"ART": self.mimic}),
            ("low-frequency", {"eps": 4 * eps}, {"torchattacks": self.low_frequency}),
            ("sparse", {"eps": 8}, {"foolbox": lambda: self.sparse(8)}),
            ("patch", {"size": 6, "place": (9, 9)}, {"ART": self.patch()}),
            ("patch", universal, {"ART": self.universal_patch}),
            ("transfer", {"eps": 4 * eps}, {"torchattacks": diverse}),
        ]


def _ours(subject: Subject, name: str, options: dict) -> Maker:
    def make() -> Tensor:
        attack = plugins.create(ATTACKS[name].reference, options)
        attack = prepare_attack(attack, subject.model, Means(subject.examples, subject.surrogate))
        given, threat = (subject.images, subject.labels), threat_of(attack).on_grid(255)
        copies = attack.pursue(subject.model, *given, threat)
        return onto_grid(subject.model, threat, subject.images, copies, subject.labels)

    return make


def _keep(made: dict[str, Tensor], key: str, make: Maker) -> None:
    made[key] = make()


def against_peers(subject: Subject | None = None, names: list[str] | None = None) -> None:
    subject = subject or digit_subject()
    print_header(
        "attack",
        "fastest peer",
        "success, ours / theirs",
        "their time ÷ ours",
        "in float32",
        "with `confidence: 0`",
    )
    for name, options, peers in Peers(subject).cases():
        if names and name not in names:
            continue
        makers, fields = (
            {"ours": _ours(subject, name, options)},
            ATTACKS[name].settings.model_fields,
        )
        for key, value in (("precision", "float32"), ("confidence", 0)):
            if key in fields and not (key == "confidence" and options.get("universal")):
                makers[key] = _ours(subject, name, options | {key: value})
        made: dict[str, Tensor] = {}
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(None):
            rivals = {
                key: partial(_keep, made, key, make) for key, make in (makers | peers).items()
            }
            times = race(rivals, seconds=0, least_rounds=2)
        fooled = {
            key: f"{(subject.model(copies).argmax(1) != subject.labels).float().mean():.0%}"
            for key, copies in made.items()
        }
        peer = min(peers, key=times.get)
        ratios = [
            f"{times[peer] / times[key]:.1f}×" + (f" ({fooled[key]})" if key != "ours" else "")
            if key in times
            else "–"
            for key in ("ours", "precision", "confidence")
        ]
        title = f"`{name}`" + (", universal" if options.get("universal") else "")
        print_row(title, peer, f"{fooled['ours']} / {fooled[peer]}", *ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.engine", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of an experiment with `transfer`")
    parser.add_argument("--only", nargs="*", help="some attacks")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    against_peers(arguments.folder and stored_subject(arguments.folder), arguments.only)
