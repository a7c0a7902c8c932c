"""Recording what a model does to its input. This needs no relevance rules."""
