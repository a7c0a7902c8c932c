"""Detectors: each gives one score per input, higher for more suspicious ones."""
