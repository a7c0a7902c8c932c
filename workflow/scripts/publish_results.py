from pathlib import Path

from relgraph.pipeline.publishing import publish
from relgraph.pipeline.running import logged

with logged(snakemake.log[0]):
    home, marker = Path(snakemake.params.home), Path(snakemake.output.marker)
    publish(**snakemake.params.published, home=home, marker=marker)
