usage:
  mandatory-flags:
    desc: The workflow imports the relgraph package, so install that beside Snakemake first (`pip install .` in a clone).
    flags:
  software-stack-deployment:
    conda: true
  report: true
