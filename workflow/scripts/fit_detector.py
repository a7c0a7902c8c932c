from relgraph.detectors.job import fit_detector
from relgraph.pipeline.running import run_job

run_job(fit_detector, snakemake)
