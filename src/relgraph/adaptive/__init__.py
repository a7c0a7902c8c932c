"""The attacks of someone who knows the detector, or can ask it."""
