"""The witness: a second network, whose opinion of each input `fused` reads."""
