from relgraph.pipeline.running import run_job
from relgraph.views.store import draw_key

run_job(draw_key, snakemake)
