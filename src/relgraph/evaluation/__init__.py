"""The benchmark protocol and its tables."""
