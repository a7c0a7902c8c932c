from relgraph.guarding.job import pack_guard
from relgraph.pipeline.running import run_job

run_job(pack_guard, snakemake)
