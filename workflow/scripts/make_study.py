from relgraph.pipeline.running import run_job
from relgraph.studies.job import make_study

run_job(make_study, snakemake)
