"""The witness that a run has chosen."""

from pathlib import Path

import torch

from relgraph.detectors.witness.networks import Witness
from relgraph.storage.header import Format
from relgraph.storage.tensors import read_tensors

WITNESS = Format("witness", 1)


def read_witness(path: Path, device: torch.device) -> Witness:
    header, arrays = read_tensors(path, WITNESS)
    return Witness.restore(header["witness"], arrays, header["shape"], device)
