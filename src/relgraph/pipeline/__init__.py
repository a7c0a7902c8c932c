"""What the Snakemake workflow calls: the plan, its jobs, and publishing their results."""
