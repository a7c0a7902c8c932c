"""What the commands of `relgraph.cli` do."""
