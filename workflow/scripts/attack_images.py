from relgraph.attacks.job import attack_shard
from relgraph.pipeline.running import run_job

run_job(attack_shard, snakemake)
