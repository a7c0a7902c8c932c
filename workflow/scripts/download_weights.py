from relgraph.models.job import download_weights
from relgraph.pipeline.running import run_job

run_job(download_weights, snakemake)
