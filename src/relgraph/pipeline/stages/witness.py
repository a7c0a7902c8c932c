"""The witness stage: choose one, and download or train it."""

from relgraph.data.store import Dataset
from relgraph.detectors.witness.choice import choose_witness
from relgraph.detectors.witness.store import WITNESS
from relgraph.pipeline.stages.labels import with_model_labels
from relgraph.pipeline.stages.model import model_for
from relgraph.pipeline.stages.parameters import ChooseWitness
from relgraph.pipeline.stages.task import Task
from relgraph.storage.tensors import write_tensors


def prepare_witness(task: Task[ChooseWitness]) -> None:
    dataset = Dataset(task.input("dataset"))
    reference = with_model_labels(dataset.reference, task.input("model"))
    witness = choose_witness(task.parameters.wanted, model_for(task), reference, task.seed)
    print(f"the witness is {witness}")
    described, arrays = witness.stored()
    fields = task.provenance | {"witness": described, "shape": dataset.shape}
    write_tensors(task.outputs["witness"], WITNESS, fields, arrays)
