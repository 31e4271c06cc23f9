"""`fit` and `predict` on sparse rows, beside SciPy's sparse products."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from harness import shape_of

import blm

# Rows, columns and the entries stored in a row.
SHAPES = [
    (1_000, 20, 2),
    (1_000_000, 20, 2),
    (500_000, 200, 5),
    (200_000, 1_000, 10),
    (200_000, 3_000, 10),
]
# Rows, and the levels of each factor.
FACTORS = [
    (10_000, (30, 10)),
    (1_000_000, (12, 7)),
    (500_000, (150, 40, 10)),
    (200_000, (700, 250, 50)),
]


def scattered(n, p, entries):
    """Return a problem with about this many entries in a row, at random places."""
    rng = np.random.default_rng(0)
    at = rng.integers(0, [[n], [p]], (2, n * entries), np.int32)
    return _with_response(sp.csr_array((rng.uniform(0, 2, n * entries), tuple(at)), shape=(n, p)))


def one_hot(n, levels):
    """Return a problem of factors with all their levels, which are collinear."""
    rng = np.random.default_rng(0)
    blocks = [sp.eye_array(count, format="csr")[rng.integers(0, count, n)] for count in levels]
    return _with_response(sp.hstack(blocks, format="csr"))


def _with_response(X):
    rng = np.random.default_rng(1)
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(X.shape[0])


@pytest.fixture
def sparse_problem(pytestconfig):
    return (lambda *_: scattered(400, 8, 2)) if pytestconfig.option.tiny else scattered


def normal_equations(X, y, penalty=0.0):
    gram = (X.T @ X).toarray()
    gram.flat[:: len(gram) + 1] += penalty
    factor = scipy.linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, X.T @ y, check_finite=False)


def race_scipy(race, variant, X, y, penalty=0.0):
    prior = blm.Ridge(penalty, standardize=False) if penalty else blm.Flat()

    def with_blm():
        post = blm.fit(X, y, prior, intercept=False)
        post.noise_var.mean  # noqa: B018
        return post.coef.mean

    peers = {"SciPy": lambda: normal_equations(X, y, penalty)}
    race(f"fit, sparse {shape_of(X)}, {variant}", 2, blm=with_blm, peers=peers, rtol=1e-7)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(("n", "p", "entries"), SHAPES)
def test_fit(race, sparse_problem, n, p, entries, form):
    X, y = sparse_problem(n, p, entries)
    race_scipy(race, f"{entries} a row, {form.upper()}", X.asformat(form), y)


@pytest.mark.parametrize(("n", "levels"), FACTORS)
def test_fit_one_hot(race, pytestconfig, n, levels):
    X, y = one_hot(400, (5, 3)) if pytestconfig.option.tiny else one_hot(n, levels)
    race_scipy(race, f"{len(levels)} one-hot factors, Ridge", X, y, penalty=1.0)


def race_predictions(race, variant, X, y):
    new = X.tocsr()[: 20_000_000 // X.shape[1]].asformat(X.format)  # as the peer's product is dense
    post = blm.fit(X, y, blm.Ridge(1.0), intercept=False)
    mean, cov, noise_var = post.coef.mean, post.coef.cov, post.noise_var.mean

    def with_blm():
        predictive = post.predict(new)
        return predictive.mean, predictive.std

    def with_scipy():
        return new @ mean, np.sqrt(noise_var + new.multiply(new @ cov).sum(axis=1))

    job = f"predict, sparse {shape_of(new)}, {variant}"
    race(job, 2, blm=with_blm, peers={"SciPy": with_scipy})


@pytest.mark.parametrize(("n", "p", "entries"), SHAPES[:-1])
def test_predict(race, sparse_problem, n, p, entries):
    race_predictions(race, f"{entries} a row", *sparse_problem(n, p, entries))
