"""Relevance graphs: tracing, propagation, edge selection and statistics."""
