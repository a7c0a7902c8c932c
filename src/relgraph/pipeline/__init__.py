"""What the Snakemake workflow calls: the plan of jobs, and publishing their results."""
