from relgraph.pipeline.running import run_job
from relgraph.studies.ablation import silence_nodes

run_job(silence_nodes, snakemake)
