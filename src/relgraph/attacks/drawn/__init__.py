"""Attacks and harmless changes that are drawn at random for each image, to fit a detector on."""
