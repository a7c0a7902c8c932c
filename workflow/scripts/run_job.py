from relgraph.pipeline.running import run_job

run_job(snakemake)
