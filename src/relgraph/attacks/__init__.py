"""Attacks, and the adversarial sets they make."""
