"""The two files of a detector's job: each fit's state, and its scores."""

from pathlib import Path

from relgraph import plugins
from relgraph.detectors.fitted import FittedDetector
from relgraph.detectors.protocol import FitRecord
from relgraph.errors import UndefinedDetectorError
from relgraph.settings import Json
from relgraph.storage.header import Format
from relgraph.storage.tensors import Arrays, read_tensors, under_prefix, with_prefix, write_tensors

DETECTOR = Format("detector", 1)
SCORES = Format("scores", 1)
CALIBRATION = "calibration"
PROVEN = "clean/proven"
"""For each clean test image, the least score of a misclassified copy within the certified ε."""


def write_fits(
    detector: Path, scores: Path, header: Json, prepared: Arrays, fits: list[FitRecord]
) -> None:
    described = [{"attacks": fit.attacks, "uses": fit.uses, "note": fit.note} for fit in fits]
    states, all_scores = with_prefix("prepared", prepared), Arrays()
    for number, fit in enumerate(fits):
        states |= with_prefix(f"fit-{number}", fit.state)
        all_scores |= with_prefix(str(number), fit.scores)
    write_tensors(detector, DETECTOR, header | {"fits": described}, states)
    write_tensors(scores, SCORES, header | {"fits": described}, all_scores)


class StoredDetector:
    """Without the `detector` file, its fits have only their scores."""

    def __init__(self, scores: Path, detector: Path | None = None) -> None:
        self.header, all_scores = read_tensors(scores, SCORES)
        self._states = read_tensors(detector, DETECTOR)[1] if detector else {}
        self.fits = [FitRecord(**fit) for fit in self.header["fits"]]
        for number, fit in enumerate(self.fits):
            fit.state = under_prefix(f"fit-{number}", self._states)
            fit.scores = under_prefix(str(number), all_scores)
        self.deployable = next(fit for fit in self.fits if fit.is_deployable)

    def load(self) -> FittedDetector:
        """The deployable fit. This runs the code that the file names, so it is for jobs alone."""
        fit, parameters = self.deployable, self.header["parameters"]
        if not fit.scores:
            raise UndefinedDetectorError(fit.note.removeprefix("undefined: "))
        detector = plugins.create(parameters["method"], self.header["settled"])
        prepared = under_prefix("prepared", self._states)
        return FittedDetector(detector, prepared, fit.state, fit.scores[CALIBRATION])
