from relgraph.pipeline.publishing import copy_files
from relgraph.pipeline.running import logged

with logged(snakemake.log[0]):
    copy_files({path: snakemake.params.sources[name] for name, path in snakemake.output.items()})
