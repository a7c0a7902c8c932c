"""Passing relevance back through a recorded model, by a table of rules."""
