"""Statistics and a prior to a solution: the numbers behind a `blm.Posterior`."""
