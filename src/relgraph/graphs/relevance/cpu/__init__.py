"""αβ and γ through a weighted layer on the CPU, in kernels that skip the zeros."""
