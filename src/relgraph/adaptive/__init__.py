"""The attack of someone who knows the detector."""
