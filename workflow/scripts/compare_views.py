from relgraph.pipeline.running import run_job
from relgraph.views.job import compare_view_shard

run_job(compare_view_shard, snakemake)
