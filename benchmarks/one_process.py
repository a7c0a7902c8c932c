"""A run's jobs one after another in this process: their compute, without Snakemake or start-ups."""

import contextlib
import json
from pathlib import Path

from relgraph import plugins
from relgraph.pipeline.plan import Plan
from relgraph.storage.task import Task

# As the workflow's rules name them.
_FILES = {
    "datasets": {"dataset": "dataset.zip"},
    "downloads": {"dataset": "dataset.zip"},
    "models": {"model": "model.safetensors"},
    "references": {"activations": "activations.zip"},
    "keys": {"key": "key.safetensors"},
    "detectors": {"detector": "detector.safetensors", "scores": "scores.safetensors"},
    "guards": {"guard": "guard.safetensors"},
    "tables": {"index": "index.json"},
    "reports": {"page": "report.html"},
}
_SHARDS = {
    "attacks": {"images": "attacks"},
    "graphs": {"graphs": "graphs", "activations": "activations"},
    "views": {"views": "views"},
}


def run_in_this_process(plan: Plan) -> None:
    """The plan lists each artifact after those that it needs."""
    for artifact in plan.jobs.artifacts.values():
        for shard in range(artifact.n_shards):
            task = Task(
                json.loads(json.dumps(artifact.parameters, sort_keys=True)),
                artifact.seed,
                artifact.digest,
                artifact.inputs_of(shard),
                _outputs(artifact, shard),
                (shard, artifact.n_shards),
                plan.jobs.locations[artifact.digest],
            )
            with contextlib.redirect_stdout(None):
                plugins.load(artifact.function)(task)


def _outputs(artifact, shard: int) -> dict[str, Path]:
    if artifact.stage in _SHARDS:
        return {name: artifact.shards(at)[shard] for name, at in _SHARDS[artifact.stage].items()}
    return {name: artifact.file(file) for name, file in _FILES[artifact.stage].items()}
