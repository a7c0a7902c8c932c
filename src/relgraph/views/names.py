"""The statistics that compare an input with its views."""

OF_ACTIVATIONS = ("logits", "activation_distance", "activation_change")
OF_GRAPHS = ("degree_distance", "degree_change", "edge_overlap")
STATISTICS = (*OF_ACTIVATIONS, *OF_GRAPHS)
