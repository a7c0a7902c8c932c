"""Published detectors and controls, which use no graph."""
