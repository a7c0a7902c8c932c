from relgraph.models.job import prepare_model
from relgraph.pipeline.running import run_job

run_job(prepare_model, snakemake)
