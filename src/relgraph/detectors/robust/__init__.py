"""The robust witness: a network that attacks within ε hardly move, and that can flag alone."""
