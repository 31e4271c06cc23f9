"""`blm.sample` beside Gibbs samplers in NumPy: Park and Casella's, and one for Student-t noise."""

import dataclasses

import numpy as np
import scipy.linalg
from sklearn.datasets import load_diabetes

import blm
from blm._solvers.convergence import convergence

RATE, DF, CHAINS, WARMUP, DRAWS = 0.237, 4, 4, 1000, 2000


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


def numpy_student(X, y, rng):
    """Return slopes of shape (p, chains, draws), under a flat prior."""
    X = np.c_[np.ones(len(X)), X]
    (n, q), columns = X.shape, np.ascontiguousarray(X.T)
    draws = np.empty((q, CHAINS, WARMUP + DRAWS))
    for chain in range(CHAINS):
        weights, noise_var = np.ones(n), y.var()
        for sweep in range(WARMUP + DRAWS):
            weighted = columns * weights
            root = np.linalg.cholesky(weighted @ X)
            target = weighted @ y + np.sqrt(noise_var) * (root @ rng.standard_normal(q))
            coef = scipy.linalg.cho_solve((root, True), target, check_finite=False)
            squares = (y - X @ coef) ** 2
            noise_var = weights @ squares / rng.chisquare(n)
            weights = rng.chisquare(DF + 1, n) / (DF + squares / noise_var)
            draws[:, chain, sweep] = coef
    return draws[1:, :, WARMUP:]


def race_draws(race, job, target, X, y, peer, **model):
    """Compare the times for an effective draw of the worst slope."""
    ess = {}

    def ours():
        post = blm.sample(X, y, **model, chains=CHAINS, warmup=WARMUP, draws=DRAWS, rng=0)
        ess["blm"] = post.ess[1:].min()
        return post.coef.mean[1:]

    def theirs():
        draws = peer(X, y, np.random.default_rng(0))

        def read():  # only blm's time includes its diagnostics
            ess["peer"] = convergence(draws).ess.min()
            return draws.mean(axis=(1, 2))

        return read

    race(
        f"sample, {job}, an effective draw", target, blm=ours, peers={"NumPy": theirs}, rtol=0.03
    )  # Monte Carlo error
    whole = race.results[-1]
    race.results[-1] = dataclasses.replace(
        whole,
        blm_seconds=whole.blm_seconds / ess["blm"],
        peer_seconds=whole.peer_seconds / ess["peer"],
    )


def test_bayesian_lasso(race):
    X, y = load_diabetes(return_X_y=True)
    prior = blm.BayesianLasso(RATE, standardize=False)
    race_draws(race, "Bayesian lasso, 442 × 10", 20, X, y, numpy_gibbs, prior=prior)


def test_heavy_tails(race):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 10))
    y = X.sum(axis=1) + rng.standard_t(DF, 1000)
    noise = blm.HeavyTailed(DF)
    race_draws(race, "Student-t noise, 1,000 × 10", 5, X, y, numpy_student, noise=noise)
