"""One graph in the formats of other tools."""

from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np

from relgraph.graphs.layout import Layout
from relgraph.storage.atomic import write_text

EdgeArrays = tuple[np.ndarray, np.ndarray, np.ndarray]

_GRAPHML = """\
<?xml version="1.0" encoding="UTF-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="layer" for="node" attr.name="layer" attr.type="int"/>
<key id="name" for="node" attr.name="layer_name" attr.type="string"/>
<key id="unit" for="node" attr.name="unit" attr.type="int"/>
<key id="relevance" for="edge" attr.name="relevance" attr.type="double"/>
<graph edgedefault="directed">
{}
</graph>
</graphml>
"""


def write_graphml(edges: EdgeArrays, layout: Layout, path: str | Path) -> None:
    nodes = [
        f'<node id="{start + unit}"><data key="layer">{layer}</data>'
        f'<data key="name">{escape(name)}</data><data key="unit">{unit}</data></node>'
        for layer, (name, start) in enumerate(
            zip(layout.names, layout.starts.tolist(), strict=False)
        )
        for unit in range(layout.sizes[layer])
    ]
    links = [
        f'<edge source="{source}" target="{target}"><data key="relevance">{value}</data></edge>'
        for source, target, value in zip(*(column.tolist() for column in edges), strict=True)
    ]
    write_text(path, _GRAPHML.format("\n".join(nodes + links)))
