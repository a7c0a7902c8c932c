from relgraph.adaptive.job import attack_detector
from relgraph.pipeline.running import run_job

run_job(attack_detector, snakemake)
