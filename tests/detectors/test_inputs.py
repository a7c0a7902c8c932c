import numpy as np
import pytest

from relgraph import Inputs, RelgraphError
from relgraph.detectors.evidence.sets import Evidence
from relgraph.storage.tables import MemoryTable


def test_a_view_statistic_of_graphs_needs_graphs():
    table = MemoryTable(
        {"view_logits": np.ones((2, 1, 3)), "view_edge_overlap": np.ones((2, 1, 4))}
    )
    assert Inputs(Evidence(table), {"views"}).view_statistic("logits").shape == (2, 1, 3)
    assert Inputs(Evidence(table), {"views", "graphs"}).view_statistic("edge_overlap").shape == (
        2,
        1,
        4,
    )
    for name, message in (("edge_overlap", "add 'graphs'"), ("logit", "Did you mean 'logits'")):
        with pytest.raises(RelgraphError, match=message):
            Inputs(Evidence(table), {"views"}).view_statistic(name)
