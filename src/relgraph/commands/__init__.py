"""What `relgraph scan` and `relgraph explain` do with a guard."""
