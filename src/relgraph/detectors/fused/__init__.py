"""The detectors that compare an input with its views."""
