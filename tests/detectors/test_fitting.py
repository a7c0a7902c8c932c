"""What the one fitting procedure shows a detector."""

import numpy as np

from relgraph import Detector, UndefinedDetectorError
from relgraph.data.split import Part
from relgraph.detectors.evidence.sets import Evidence, InputSet, Role
from relgraph.detectors.fitting import fit_detector, fit_on_each
from relgraph.storage.tables import MemoryTable


class Spy(Detector):
    def measure(self, inputs, prepared):
        return inputs.logits[:, 0]

    def fit(self, examples, seed):
        return {
            "seen": examples.features[:, 0],
            "adversarial": examples.adversarial,
            "attacks": examples.attacks,
        }

    def score(self, measured, fitted):
        return measured.features[:, 0]


class CleanSpy(Spy):
    learns_from_attacks = False


def made_up(name, role, tens, parts=(Part.FIT, Part.CALIBRATION, Part.TEST)):
    """An input for each part, whose feature is its set's tens plus that part."""
    parts = np.array(parts)
    columns = dict.fromkeys(("part", "label", "prediction", "source_id"), parts)
    table = MemoryTable(columns | {"logits": np.c_[tens + parts, parts]})
    return InputSet(name, role, Evidence(table))


SETS = [
    made_up("pgd", Role.ATTACKED, 40),
    made_up("clean", Role.CLEAN, 10),
    made_up("blur", Role.HARMLESS, 20),
    made_up("cw", Role.ATTACKED, 30),
    made_up("feeble", Role.ATTACKED, 50, [Part.TEST]),
]


def test_roles_decide_the_classes_and_only_the_fit_part_is_seen():
    fitted = fit_detector(Spy(), SETS, None, 0)
    assert fitted.state["seen"].tolist() == [12, 22, 32, 42]
    assert fitted.state["adversarial"].tolist() == [False, False, True, True]
    assert fitted.state["attacks"].tolist() == [0, 0, 1, 3]
    assert fitted.calibration.tolist() == [13]


def test_a_detector_that_learns_from_no_attack_sees_clean_images_alone():
    assert fit_detector(CleanSpy(), SETS, None, 0).state["seen"].tolist() == [12]


def test_each_choice_of_attacks_gets_its_fit_or_its_reason():
    undefined, fitted = fit_on_each(Spy(), SETS, None, 0, [["feeble"], ["pgd"]])
    assert isinstance(undefined, UndefinedDetectorError) and "fooled" in str(undefined)
    assert fitted.state["seen"].tolist() == [12, 22, 42] and fitted.calibration.tolist() == [13]
