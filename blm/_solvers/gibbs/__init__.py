"""Gibbs samplers, for the priors that have no posterior in closed form."""
