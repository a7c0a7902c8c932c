"""Edge selection and statistics in torch, for graphs of a model on any other device."""
