from relgraph.graphs.job import extract_graph_shard
from relgraph.pipeline.running import run_job

run_job(extract_graph_shard, snakemake)
