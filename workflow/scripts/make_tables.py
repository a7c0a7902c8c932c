from relgraph.evaluation.job import make_tables
from relgraph.pipeline.running import run_job

run_job(make_tables, snakemake)
