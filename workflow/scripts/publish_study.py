from pathlib import Path

from relgraph.pipeline.publishing import copy_files, record_uses
from relgraph.pipeline.running import logged

with logged(snakemake.log[0]):
    sources, home = snakemake.params.sources, Path(snakemake.params.home)
    copy_files({path: sources[name] for name, path in snakemake.output.items()}, home)
    record_uses(home, snakemake.wildcards.study, snakemake.params.uses)
