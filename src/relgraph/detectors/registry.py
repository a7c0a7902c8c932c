"""The built-in detectors, by name."""

DETECTORS = {
    "fused": "relgraph.detectors.fused:Fused",
    "fused-nograph": "relgraph.detectors.fused:FusedWithoutGraphs",
    "stability": "relgraph.detectors.stability:Stability",
    "lr-degree": "relgraph.detectors.graph_statistics:DegreeRegression",
    "lr-importance": "relgraph.detectors.graph_statistics:ImportanceRegression",
    "lr-edges": "relgraph.detectors.graph_statistics:EdgeRegression",
    "wsr1": "relgraph.detectors.wsr:Wsr1",
    "wsr2": "relgraph.detectors.wsr:Wsr2",
    "lid": "relgraph.detectors.lid:Lid",
    "rsa": "relgraph.detectors.rsa:Rsa",
    "mahalanobis": "relgraph.detectors.mahalanobis:Mahalanobis",
    "squeeze": "relgraph.detectors.squeeze:Squeeze",
    "margin": "relgraph.detectors.controls:Margin",
    "lr-activations": "relgraph.detectors.controls:ActivationRegression",
}
