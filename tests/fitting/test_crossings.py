"""Every kind of input, with every layout of models and every prior, equals its single fits."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import blm

P = 5
NAMES = [f"x{j}" for j in range(P)]
KINDS = {
    "array": np.asarray,
    "csr": scipy.sparse.csr_array,
    "coo matrix": scipy.sparse.coo_matrix,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES, orient="row"),
    "arrow": lambda X: pa.table(list(X.T), names=NAMES),
    "dask array": lambda X: da.from_array(X, chunks=(17, 3)),
    "dask sparse": lambda X: da.from_array(X, chunks=(17, P)).map_blocks(scipy.sparse.csr_array),
    "dask frame": lambda X: dd.from_pandas(pd.DataFrame(X, columns=NAMES), npartitions=2),
}
PRIORS = [
    blm.Flat(),
    blm.Gaussian(mean=0.5, cov=[1, 2, np.inf, 0, 3], noise_var=2.0),
    blm.NormalInverseGamma(cov=np.eye(P) + 1, nu=3, s=2),
    blm.NormalInverseGamma(cov=np.ones((P + 1, P + 1)), nu=3, s=2, include_intercept=True),
    blm.GPrior(),
    blm.Ridge(2.0),
    blm.Ridge(tune="evidence"),
    blm.Ridge(),
]


@pytest.fixture(autouse=True)
def _no_dask_threads():
    with dask.config.set(scheduler="sync"):
        yield


def close(actual, expected):
    assert_allclose(np.asarray(actual), expected, rtol=1e-7, atol=1e-9)


def make_rows(layout, n, p):
    """Return the arguments of a fit, and the complete rows of each of its models."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.7)
    Y = X[:, :2] @ [[2, 1], [-1, 3]] + rng.normal(size=(n, 2))
    weights, counts = rng.uniform(0.5, 2, n), rng.uniform(1, 3, n)
    X[1, 1] = Y[-2, 0] = np.nan
    weights[2] = counts[3] = 0
    rows = {"X": X, "y": Y[:, 0], "weights": weights, "counts": counts}
    models = [(Y[:, 0], True)]
    if layout == "groups":
        rows["groups"] = np.array(["b", "a"])[np.arange(n) % 2]
        models = [(Y[:, 0], rows["groups"] == label) for label in "ab"]
    elif layout != "one":
        if layout == "shared responses":
            Y[-2, 0] = 1.0
        rows["y"], models = Y, [(y, True) for y in Y.T]
    kept = [(y, among & ~np.isnan(X.sum(axis=1) + y)) for y, among in models]
    return rows, [(X[i], y[i], weights[i], counts[i]) for y, i in kept]


def check_crossing(convert, layout, prior, n, p, path):
    rows, models = make_rows(layout, n, p)
    singles = [blm.fit(X, y, prior, weights=w, counts=c) for X, y, w, c in models]

    def part(which):
        return {k: v[which] for k, v in rows.items()} | {"X": convert(rows["X"][which])}

    correlated = False if layout == "own responses" else None
    whole = blm.fit(**part(slice(None)), prior=prior, missing="drop", correlated=correlated)
    first = blm.fit(**part(slice(2 * n // 3)), prior=prior, missing="drop")
    updated = first.update(**part(slice(2 * n // 3, None)), missing="drop")
    blm.save(whole, path)
    for post in [whole, updated, blm.load(path), pickle.loads(pickle.dumps(updated))]:
        close(np.ravel(post.coef.mean), np.ravel([single.coef.mean for single in singles]))
        close(np.ravel(post.coef.std), np.ravel([single.coef.std for single in singles]))
        close(np.ravel(post.n), [single.n for single in singles])

    new = np.random.default_rng(1).normal(size=(4, p))
    options = {"weights": np.arange(1.0, 5)}
    expected = [single.predict(new, **options) for single in singles]
    predictive = whole.predict(
        convert(new), **options, groups=np.array(list("abba")) if layout == "groups" else None
    )
    for read in [lambda d: d.mean, lambda d: d.std, lambda d: d.interval(0.9)[0]]:
        each = np.array([read(d) for d in expected])
        if layout == "groups":
            each = each[[0, 1, 1, 0], range(4)]
        close(read(predictive), each[0] if layout == "one" else each.T)
    assert np.shape(predictive.sample(3, rng=0)) == (3, *np.shape(predictive.mean))
    assert whole.sample(3, rng=0).coef.shape == (3, *whole.coef.mean.shape)
    close(whole.to_pandas()["mean"], np.ravel(whole.coef.mean))
    assert "Intercept" in str(whole.summary())

    last = whole if layout == "one" else whole[-1]
    close(last.coef.cov, singles[-1].coef.cov)
    close(last.stream().posterior.coef.mean, singles[-1].coef.mean)
    if isinstance(prior, (blm.Ridge, blm.GPrior)):
        close(np.ravel(whole.log_evidence), [single.log_evidence for single in singles])


LAYOUTS = ["one", "groups", "shared responses", "own responses"]


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_long_data(kind, layout, prior, tmp_path):
    check_crossing(KINDS[kind], layout, prior, 60, P, tmp_path / "post.npz")


@pytest.mark.parametrize("prior", PRIORS[::3], ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["csr", "dask sparse", "nullable"])
def test_the_routes_of_large_data(kind, layout, prior, tmp_path, monkeypatch):
    monkeypatch.setattr("blm._stats.sparse._MOST_DENSITY", 2)
    monkeypatch.setattr("blm._stats.reduce.GRAIN", 100)
    monkeypatch.setattr("blm._stats.reduce.WORTH_THREADS", 200)
    monkeypatch.setattr("blm._data.slabs._SLAB_VALUES", 1)
    monkeypatch.setattr("blm._data.slabs._LEAST_ROWS", 7)
    convert = KINDS.get(kind, lambda X: KINDS["pandas"](X).astype("Float64"))
    check_crossing(convert, layout, prior, 60, P, tmp_path / "post.npz")


WIDE_KINDS = {
    "array": np.asarray,
    "csr": scipy.sparse.csr_array,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "dask array": lambda X: da.from_array(X, chunks=(7, 200)),
}
WIDE_PRIORS = [
    blm.Gaussian(mean=0.1, cov=np.r_[np.inf, 0, np.ones(258)], noise_var=2.0),
    blm.NormalInverseGamma(cov=2.0, nu=3, s=2, include_intercept=True),
    *PRIORS[-3:],
]


@pytest.mark.parametrize("prior", WIDE_PRIORS, ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", WIDE_KINDS)
def test_wide_data(kind, layout, prior, tmp_path):
    check_crossing(WIDE_KINDS[kind], layout, prior, 24, 260, tmp_path / "post.npz")


@pytest.mark.parametrize("kind", KINDS)
def test_map_estimate(kind):
    rows, [(X, y, weights, counts)] = make_rows("one", 60, P)
    rows["X"] = KINDS[kind](rows["X"])
    for prior in [PRIORS[1], blm.Laplace(5.0, noise_var=1.0)]:
        expected = blm.map_estimate(X, y, prior, weights=weights, counts=counts)
        close(blm.map_estimate(**rows, prior=prior, missing="drop").coef, expected.coef)


@pytest.mark.parametrize("kind", ["array", "pandas", "dask array"])
@pytest.mark.parametrize("m", [2, 3])
def test_one_tuple_labels_all_the_new_rows(kind, m):
    X, y = oracle.make_data(40, P)
    labels = [("a", 1), ("b", 2)] * 20
    post = blm.fit(X, y, groups=labels).update(KINDS[kind](X[:m]), y[:m], groups=("b", 2))
    rows = np.r_[1:40:2, :m]
    exact = oracle.conjugate(X[rows], y[rows])
    oracle.assert_posterior(post.group(("b", 2)), exact)
    close(post.predict(KINDS[kind](X[:m]), groups=("b", 2)).mean, exact.predict(X[:m]).mean())


def test_dask_frames_keep_their_labels_where_they_are_computed_whole():
    X, y = oracle.make_data(30, P)
    table, exact = KINDS["pandas"](X), oracle.conjugate(X, y)
    backwards = dd.from_pandas(table.assign(y=y).iloc[:, ::-1], npartitions=2)
    stream, bank = blm.Stream(NAMES), blm.StreamBank(1, NAMES)
    stream.update(backwards[NAMES[::-1]], y)
    oracle.assert_posterior(stream.posterior, exact)
    bank.update(np.zeros(30, int), X, y)
    close(bank.predict(backwards[NAMES[::-1]]).mean[:, 0], exact.predict(X).mean())
    close(blm.rolling(backwards, "y").coef.mean[-1, :0:-1], exact.mean[1:])
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        blm.fit(table[::-1], backwards["y"])
