"""Edge selection and statistics in numba, for graphs of a model on the CPU."""
