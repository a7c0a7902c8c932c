"""torchattacks by name, under the same checks as any attack."""

import numpy as np
import pytest
import torch
import torchattacks
from torch import nn

from relgraph import plugins
from relgraph.attacks.built_in import threat_of
from relgraph.attacks.checked import run_attack
from relgraph.attacks.threat import Norm
from relgraph.config import parse_settings
from relgraph.entries import AttackEntry
from relgraph.errors import InputError
from tests.attacks.test_attacks import sample

NAMES = [name for name in torchattacks.__all__ if name not in ("MultiAttack", "LGV")]
QUICK = {
    **{
        name: {"binary_search_steps": 2, "max_iterations": 10, "initial_const": 100}
        for name in ("EADL1", "EADEN")
    },
    "Square": {"n_queries": 30},
    "Pixle": {"restarts": 2},
}


def named(name, **options):
    entry = parse_settings(AttackEntry, {"method": f"torchattacks:{name}", **options})
    return plugins.create(entry.reference, entry.options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_each_runs_repeats_and_leaves_no_trace(name):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Flatten(), nn.Linear(4 * 5 * 5, 5)).eval()
    images = torch.randint(256, (3, 3, 12, 12)) / 255
    given = named(name, **QUICK.get(name, {})), model, images, model(images).argmax(1), (1,), 255
    states = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = run_attack(*given), run_attack(*given)
    assert torch.equal(first.images, second.images) and torch.equal(
        states[0], torch.get_rng_state()
    )
    assert (states[1] == np.random.get_state()[1]).all()  # noqa: NPY002
    assert torch.equal((first.images * 255).round() / 255, first.images)
    assert torch.equal(first.images, images) == (name == "VANILA")


def test_it_is_the_librarys_attack_with_the_given_parameters():
    model, images, labels = sample()
    outcome = run_attack(named("MIFGSM", eps="51/255", alpha=0.03, decay=0.5), *sample())
    expected = torchattacks.MIFGSM(model, 0.2, 0.03, decay=0.5)(images, labels)
    correct = outcome.source_correct
    torch.testing.assert_close(outcome.images[correct], expected[correct])
    aimed = run_attack(named("MIFGSM", eps=0.5, alpha=0.08, targeted=True), *sample())
    assert aimed.success.float().mean() > 0.6


@pytest.mark.parametrize(
    ("name", "options", "norm", "eps"),
    [
        ("PGDL2", {"eps": 2}, Norm.L2, 2),
        ("APGD", {"norm": "L2", "eps": 0.5}, Norm.L2, 0.5),
        ("PIFGSM", {}, Norm.LINF, 16 / 255),
        ("OnePixel", {"eps": 3}, Norm.L0, 3),
        ("CW", {"c": 0.5}, Norm.LINF, None),
    ],
)
def test_its_budget_is_checked_in_its_own_norm(name, options, norm, eps):
    threat = threat_of(named(name, **options))
    assert (threat.norm, threat.eps) == (norm, eps)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mifgsm", {}, "write it as MIFGSM"),
        ("LGV", {}, "torchattacks has no 'LGV'"),
        ("MIFGSM", {"epsilon": 0.1}, "Did you mean 'eps'"),
        ("MIFGSM", {"eps": 8}, "Try 8/255"),
        ("MIFGSM", {"steps": 0}, "greater than 0"),
        ("TPGD", {"targeted": True}, "unknown key 'targeted'"),
    ],
)
def test_what_cannot_run_is_refused_with_the_config(name, options, message):
    with pytest.raises(InputError, match=message):
        named(name, **options)
