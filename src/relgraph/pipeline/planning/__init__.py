"""Working out every job of a run from its config, without torch."""
