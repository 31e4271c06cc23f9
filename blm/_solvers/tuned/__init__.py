"""Priors whose scales the data choose: ridge, the g-prior and ARD."""
