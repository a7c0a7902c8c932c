"""What detectors read about an input, and how it is worked out from images."""
