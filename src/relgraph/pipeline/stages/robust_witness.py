"""The stage that trains or adopts the robust witness, and tries it on held-out images."""

from relgraph.data.split import Part
from relgraph.data.store import Dataset
from relgraph.detectors.robust import choice
from relgraph.detectors.robust.settings import ROBUST_WITNESS
from relgraph.detectors.robust.training import train_witness, untrained_witness
from relgraph.pipeline.stages.labels import clean_images, with_model_labels
from relgraph.pipeline.stages.model import model_for, second_model_for
from relgraph.pipeline.stages.parameters import HardenWitness
from relgraph.pipeline.stages.task import Task
from relgraph.runtime import undisturbed
from relgraph.storage.tensors import with_prefix, write_tensors


@undisturbed()
def prepare_robust_witness(task: Task[HardenWitness]) -> None:
    given, dataset, output = (
        task.parameters,
        Dataset(task.input("dataset")),
        task.outputs["witness"],
    )
    settings, reference = given.settings, with_model_labels(dataset.reference, task.input("model"))
    fields = task.provenance | {"shape": dataset.shape}
    if not choice.is_wanted(settings, reference):
        print("there is none for photos, unless `robust_witness` asks for one")
        write_tensors(output, ROBUST_WITNESS, fields | {"witness": None}, {})
        return
    model, held_out, trains = model_for(task), clean_images(task), "robust-model" not in task.inputs
    examples, tried = choice.divided(reference, held_out.where("part", Part.FIT), trains)
    eps = settings.eps or choice.budget_for(model, reference)
    # Undeclared, so that it outlives a failed job.
    checkpoint = output.with_name("checkpoint.safetensors")
    if trains:
        witness = untrained_witness(
            model, dataset.shape, settings.side, given.certified, eps, task.seed
        )
        train_witness(witness, model, examples, settings.epochs, task.seed, checkpoint)
    else:
        network = second_model_for(task, "robust-model")[0]
        witness = choice.given_robust_witness(network, "model", model, reference, eps)
    print(f"the robust witness is {witness}")
    described, weights = witness.stored()
    arrays = with_prefix("weights", weights)
    arrays |= with_prefix("fit", choice.odds_for_share(witness, tried, settings))
    if given.certified:
        arrays |= with_prefix("test", choice.least_odds(witness, held_out.where("part", Part.TEST)))
    write_tensors(output, ROBUST_WITNESS, fields | {"witness": described}, arrays)
    checkpoint.unlink(missing_ok=True)
