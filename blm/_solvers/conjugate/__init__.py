"""A fixed conjugate prior on a triangle, which the other solvers build on."""
