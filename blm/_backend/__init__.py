"""The one door to the machine: threads, BLAS, and the limits of memory and of float64."""
