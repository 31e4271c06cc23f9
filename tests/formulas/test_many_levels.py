"""A factor with many levels gives the same model as its dense dummies, in far less memory."""

import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import blm


def flights(n):
    rng = np.random.default_rng(0)
    plane, x = np.arange(n) % 500, rng.normal(size=n)
    y = x + np.sin(plane) + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x, "plane": plane, "port": rng.choice(list("abc"), n)})


@pytest.mark.parametrize(
    "terms", ["x + C(plane)", "0 + C(plane) + port", "x * C(plane)", "0 + port:C(plane)"]
)
def test_columns_are_those_of_formulaic(terms):
    frame, prior = flights(9000 if "+ port" in terms else 3000), blm.Ridge(1.0)
    X = formulaic.model_matrix(terms, frame)
    intercept, X = "Intercept" in X, pd.DataFrame(X).drop(columns="Intercept", errors="ignore")
    ours = blm.fit(f"y ~ {terms}", frame, prior)
    theirs = blm.fit(X.to_numpy(float), frame.y, prior, intercept=intercept)
    assert ours.names[intercept:] == list(X)
    assert_allclose(ours.coef.mean, theirs.coef.mean, atol=1e-9)
    assert_allclose(ours.predict(frame[:5]).std, theirs.predict(X[:5].to_numpy(float)).std)


def test_rows_with_a_missing_value_are_dropped():
    frame = flights(9000)
    frame = frame.assign(x=frame.x.mask(frame.index == 0), plane=frame.plane.mask(frame.index == 1))
    post = blm.fit("y ~ C(plane) + x:C(plane)", frame, missing="drop")
    assert post.n == 8998
    assert np.flatnonzero(np.isnan(post.predict(frame).mean)).tolist() == [0, 1]


def test_memory_does_not_follow_rows_times_levels():
    frame = flights(100_000)
    absorbed = blm.fit("y ~ x | plane", frame)
    tracemalloc.start()
    try:
        post = blm.fit("y ~ x + C(plane)", frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100_000 * 500 * 8 / 5
    assert_allclose(post.coef.mean[1], absorbed.coef.mean[0])
