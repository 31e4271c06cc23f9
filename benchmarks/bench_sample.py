"""`blm.sample` beside Park and Casella's Gibbs sampler in NumPy, on the diabetes data."""

import dataclasses

import numpy as np
import scipy.linalg
from sklearn.datasets import load_diabetes

import blm
from blm._solvers.convergence import convergence

RATE, CHAINS, WARMUP, DRAWS = 0.237, 4, 1000, 2000


def numpy_gibbs(X, y, rng):
    """Return slopes of shape (p, chains, draws). Sweeps read only the cross products."""
    X, y = X - X.mean(axis=0), y - y.mean()
    (n, p), gram, xy, yy = X.shape, X.T @ X, X.T @ y, y @ y
    draws = np.empty((p, CHAINS, WARMUP + DRAWS))
    for chain in range(CHAINS):
        precisions, noise_var = np.ones(p), yy / n
        for sweep in range(WARMUP + DRAWS):
            matrix = gram + np.diag(precisions)
            root = np.linalg.cholesky(matrix)
            target = xy + np.sqrt(noise_var) * (root @ rng.standard_normal(p))
            slopes = scipy.linalg.cho_solve((root, True), target, check_finite=False)
            noise_var = (yy + slopes @ (matrix @ slopes - 2 * xy)) / rng.chisquare(n - 1 + p)
            precisions = rng.wald(RATE * np.sqrt(noise_var) / np.abs(slopes), RATE**2)
            draws[:, chain, sweep] = slopes
    return draws[..., WARMUP:]


def test_bayesian_lasso(race):
    X, y = load_diabetes(return_X_y=True)
    prior, ess = blm.BayesianLasso(RATE, standardize=False), {}

    def ours():
        post = blm.sample(X, y, prior, chains=CHAINS, warmup=WARMUP, draws=DRAWS, rng=0)
        ess["blm"] = post.ess[1:].min()
        return post.coef.mean[1:]

    def theirs():
        draws = numpy_gibbs(X, y, np.random.default_rng(0))

        def read():  # only blm's time includes its diagnostics
            ess["peer"] = convergence(draws).ess.min()
            return draws.mean(axis=(1, 2))

        return read

    job = "sample, Bayesian lasso, 442 × 10, an effective draw"
    race(job, 20, blm=ours, peers={"NumPy": theirs}, rtol=0.03)  # Monte Carlo error
    whole = race.results[-1]
    race.results[-1] = dataclasses.replace(
        whole,
        blm_seconds=whole.blm_seconds / ess["blm"],
        peer_seconds=whole.peer_seconds / ess["peer"],
    )
