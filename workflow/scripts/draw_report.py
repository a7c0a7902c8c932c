from relgraph.pipeline.running import run_job
from relgraph.report.job import make_report

run_job(make_report, snakemake)
