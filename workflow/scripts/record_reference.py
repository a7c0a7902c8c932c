from relgraph.graphs.job import record_reference
from relgraph.pipeline.running import run_job

run_job(record_reference, snakemake)
