"""A job's `EvidenceExtractor`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch

from relgraph.data.store import Dataset
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.detectors.robust.settings import ROBUST_WITNESS
from relgraph.detectors.robust.witness import RobustWitness
from relgraph.detectors.settings import ROBUST_OPINION
from relgraph.detectors.witness.store import read_witness
from relgraph.graphs.settings import GraphSettings
from relgraph.models.networks import Classifier
from relgraph.pipeline.stages.model import second_model_for
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import device_of
from relgraph.storage.tensors import read_tensors, under_prefix
from relgraph.views.settings import View


def extractor_for(
    task: Task[object],
    model: Classifier,
    needs: Collection[str],
    graph: GraphSettings,
    views: Sequence[View],
    key: bytes,
) -> EvidenceExtractor:
    witness = read_witness(task.input("witness"), device_of(model)) if "opinion" in needs else None
    extractor = EvidenceExtractor(model, needs, graph, views, key, witness)
    if ROBUST_OPINION in needs:
        extractor = replace(extractor, robust_witness=robust_witness_for(task, device_of(model)))
    if "witness" in needs:
        extractor = replace(extractor, second_model=second_model_for(task)[0])
    return extractor.for_images_of(Dataset(task.input("dataset")).shape)


def robust_witness_for(task: Task[object], device: torch.device) -> RobustWitness | None:
    if "robust-witness" not in task.inputs:
        return None
    header, arrays = read_tensors(task.input("robust-witness"), ROBUST_WITNESS)
    if (fields := header["witness"]) and fields["kind"] == "given":
        return RobustWitness(second_model_for(task, "robust-model")[0], **fields)
    weights = under_prefix("weights", arrays)
    return RobustWitness.restore(fields, weights, header["shape"], device) if fields else None
