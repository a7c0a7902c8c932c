"""A plan's jobs in this process, without Snakemake."""

import contextlib

from relgraph.pipeline.running import load_job

# As the workflow's rules name them.
_FILES = {
    "datasets": {"dataset": "dataset.zip"},
    "downloads": {"dataset": "dataset.zip"},
    "published": {"weights": "weights.safetensors"},
    "models": {"model": "model.safetensors"},
    "references": {"activations": "activations.zip"},
    "witnesses": {"witness": "witness.safetensors"},
    "robust-witnesses": {"witness": "witness.safetensors"},
    "attackers-datasets": {"dataset": "dataset.zip"},
    "studies": {"table": "table.csv", "figure": "figure.pdf"},
    "keys": {"key": "key.safetensors"},
    "detectors": {"detector": "detector.safetensors", "scores": "scores.safetensors"},
    "gpu-detectors": {"detector": "detector.safetensors", "scores": "scores.safetensors"},
    "guards": {"guard": "guard.safetensors"},
    "tables": {"index": "index.json"},
    "reports": {"page": "report.html"},
}
_SHARDS = {
    "attacks": {"images": "attacks"},
    "adaptive": {"images": "adaptive"},
    "drawn": {"images": "drawn"},
    "graphs": {"graphs": "graphs", "activations": "activations"},
    "views": {"views": "views"},
}


def run_in_this_process(plan, devices=(), with_report=False):
    """The plan lists each artifact after those that it needs. `devices` has some stages'."""
    for artifact in plan.jobs.artifacts.values():
        if artifact is plan.report and not with_report:  # whose figures take seconds
            continue
        device = dict(devices).get(artifact.stage, "cpu")
        for shard in range(artifact.n_shards):
            described = plan.task({"digest": artifact.digest, "shard": shard})
            job, task = load_job(described, _outputs(artifact, shard), plan.jobs.locations, device)
            with contextlib.redirect_stdout(None):
                job(task)


def _outputs(artifact, shard):
    if artifact.stage in _SHARDS:
        return {name: artifact.shards(at)[shard] for name, at in _SHARDS[artifact.stage].items()}
    return {name: artifact.file(file) for name, file in _FILES[artifact.stage].items()}
