"""Keeping the strongest edges, and the statistics of those that are kept."""
