"""The statistical tools that detectors share."""
