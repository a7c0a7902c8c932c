from pathlib import Path

from relgraph.pipeline.publishing import publish
from relgraph.pipeline.running import logged

with logged(snakemake.log[0]):
    publish(**snakemake.params.published, marker=Path(snakemake.output.marker))
