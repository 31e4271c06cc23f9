"""Agreement with statsmodels and with published answers."""

import json
import operator
from functools import reduce

import numpy as np
import oracle
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import blm

# Correct significant digits that every coefficient must reach.
NIST_FLOORS = {
    "Norris": 11,
    "Pontius": 11,
    "NoInt1": 14,
    "NoInt2": 14,
    "Filip": 6.3,
    "Longley": 10.5,
    "Wampler1": 8.5,
    "Wampler2": 11,
    "Wampler3": 8.5,
    "Wampler4": 7,
    "Wampler5": 5,
}


def by_fit(X, y, intercept):
    return blm.fit(X, y, intercept=intercept)


def by_rows(X, y, intercept):
    stream = blm.Stream(X.shape[1], intercept=intercept)
    for i in range(len(y)):
        stream.update(X[i], y[i])
    return stream.posterior


def by_block(X, y, intercept):
    stream = blm.Stream(X.shape[1], intercept=intercept)
    stream.update(X, y)
    return stream.posterior


def by_shards(X, y, intercept):
    shards = map(blm.SufficientStats.from_data, np.array_split(X, 3), np.array_split(y, 3))
    return blm.fit(reduce(operator.add, shards), intercept=intercept)


def read_table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


@pytest.mark.parametrize("route", [by_fit, by_rows, by_block, by_shards])
@pytest.mark.parametrize("name", NIST_FLOORS)
def test_nist(reference_data, name, route):
    certified = json.loads((reference_data / "nist/certified.json").read_text())[name]
    table = read_table(reference_data / f"nist/{name}.csv")
    y, X = table[:, 0], table[:, 1:]
    if certified["degree"]:
        X = X ** np.arange(1, certified["degree"] + 1)
    coef = route(X, y, certified["intercept"]).coef

    tol = 10.0 ** -NIST_FLOORS[name]
    assert_allclose(coef.mean, np.array(certified["coef"], float), rtol=tol)
    errors = np.array(certified["se"], float)
    if errors.any():
        assert_allclose(coef.scale, errors, rtol=max(tol, 1e-10))
    else:
        assert np.all(coef.scale <= tol * np.abs(coef.mean))


def test_oxygen_uptake(reference_data):
    """Hoff (2009), chapter 9, whose g-prior covers the column of ones too."""
    published = json.loads((reference_data / "published.json").read_text())["oxygen"]
    uptake, aerobic, age = read_table(reference_data / "oxygen.csv").T
    X = np.column_stack([aerobic, age, aerobic * age])
    ols = blm.fit(X, uptake).coef
    coef = blm.fit(oracle.design(X), uptake, blm.GPrior(12, nu=1, s=8.54), intercept=False).coef
    ours = {"ols_coef": ols.mean, "ols_se": ols.scale, "post_mean": coef.mean, "post_sd": coef.std}
    for name, values in ours.items():
        assert_allclose(values, published[name], atol=0.005, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True], ids=["ols", "wls"])
@pytest.mark.parametrize("name", ["stackloss", "statecrime", "randhie"])
def test_flat_prior_matches_statsmodels(name, intercept, weighted, rng):
    dataset = getattr(sm.datasets, name).load_pandas()
    X, y = dataset.exog.to_numpy(float), dataset.endog.to_numpy(float)
    D = oracle.design(X, intercept)
    weights = rng.uniform(0.2, 5, len(y)) if weighted else np.ones(len(y))
    peer = sm.WLS(y, D, weights).fit()
    post = blm.fit(X, y, intercept=intercept, weights=weights if weighted else None)

    assert post.coef.df == peer.df_resid
    assert_allclose(post.coef.mean, peer.params, rtol=1e-9)
    assert_allclose(post.coef.scale, peer.bse, rtol=1e-9)
    assert_allclose(post.coef.interval(0.9), peer.conf_int(0.1).T, rtol=1e-8)

    expected = peer.get_prediction(D[:9], weights=2.5)
    assert_allclose(post.predict(X[:9], noise=False).interval(), expected.conf_int().T, rtol=1e-8)
    new = post.predict(X[:9], weights=2.5)
    assert_allclose(new.interval(), expected.conf_int(obs=True).T, rtol=1e-8)

    L = rng.normal(size=(2, D.shape[1]))
    assert_allclose(post.contrast(L).interval(), peer.t_test(L).conf_int().T, rtol=1e-8)
