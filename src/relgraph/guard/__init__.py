"""A detector for one model: fitting it, saving it, and scanning with it."""
