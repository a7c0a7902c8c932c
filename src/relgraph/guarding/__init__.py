"""The parts of `relgraph.Guard`: fitting one, describing it, and scanning files."""
