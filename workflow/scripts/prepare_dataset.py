from relgraph.data.job import prepare_dataset
from relgraph.pipeline.running import run_job

run_job(prepare_dataset, snakemake)
