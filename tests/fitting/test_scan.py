"""`scan` against a fit for each candidate, and against dense formulas."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import blm


def study(n=333, m=45, p=3, k=None, seed=0):
    rng = np.random.default_rng(seed)
    G = rng.binomial(2, rng.uniform(0.2, 0.8, m), (n, m)).astype(np.int8)
    Z = rng.standard_normal((n, p)) + 5
    y = rng.standard_normal((n, k or 1)) + (Z.sum(axis=1) + 0.5 * G[:, 0])[:, None]
    return G, y if k else y[:, 0], Z


def assert_matches_fits(found, G, y, Z, weights=None, rtol=1e-10):
    Y, means, scales = y.reshape(len(y), -1), found.coef.mean, found.coef.scale
    factors = found.log_bayes_factor
    W = np.broadcast_to(1.0 if weights is None else weights.reshape(len(y), -1), Y.shape)
    for at in np.ndindex(means.shape):
        g, response, w = G[:, at[0]].astype(float), Y[:, sum(at[1:])], W[:, sum(at[1:])]
        kept = ~np.isnan(g + response + w + Z.sum(axis=1)) & (w > 0)
        n, df = kept.sum(), kept.sum() - Z.shape[1] - 2
        assert found.n[at] == n
        try:
            full = blm.fit(np.c_[Z, g][kept], response[kept], weights=w[kept]).coef
        except blm.ImproperPosteriorError:
            assert not found.ok[at[0]]
            assert np.isnan([means[at], scales[at], factors[at]]).all()
            continue
        assert_allclose(means[at], full.mean[-1], rtol, rtol * full.scale[-1])
        assert_allclose(scales[at], full.scale[-1], rtol)
        assert found.coef.df[at] == df
        unexplained = df / (df + (full.mean[-1] / full.scale[-1]) ** 2)
        expected = df / 2 * np.log1p(n) - (df + 1) / 2 * np.log1p(n * unexplained)
        assert_allclose(factors[at], expected, rtol, 10 * rtol)


def test_the_slopes_and_bayes_factors_are_those_of_least_squares():
    G, y, Z = study()
    found, n, null = blm.scan(G, y, Z), len(y), np.c_[np.ones(len(y)), Z]
    before = np.linalg.lstsq(null, y)[1][0]
    for j in range(G.shape[1]):
        coef, (after,), *_ = np.linalg.lstsq(X := np.c_[null, G[:, j]], y)
        scale = np.sqrt(after / (n - 5) * np.linalg.inv(X.T @ X)[-1, -1])
        factor = (n - 5) / 2 * np.log1p(n) - (n - 4) / 2 * np.log1p(n * after / before)
        assert_allclose(found.coef[j].mean, coef[-1], 1e-9)
        assert_allclose(found.coef.logsf(0)[j], stats.t.logcdf(coef[-1] / scale, n - 5), 1e-9)
        assert_allclose(found.log_bayes_factor[j], factor, 1e-9)


def test_without_covariates_the_bayes_factor_is_that_of_the_g_prior():
    G, y, Z = study(m=3)
    prior = blm.GPrior(len(y))
    evidence = [blm.fit(X, y, prior).log_evidence for X in (Z[:, :0], *G.T)]
    assert_allclose(blm.scan(G, y).log_bayes_factor, np.subtract(evidence[1:], evidence[0]))


@pytest.mark.parametrize("dtype", ["i1", "u1", "?", "f4", "f8", "f2", "i2", "u8", ">f8", ">i4"])
def test_any_type_and_layout_gives_the_same(dtype):
    G, y, Z = study(n=530, m=300)
    G = (G * np.int8(100)).astype(dtype)  # which wraps, to reach both signs
    expected = blm.scan(G.astype(float), y, Z).coef
    spaced = np.repeat(np.repeat(G, 2, 0), 3, 1)[::2, ::3]
    for same in (G, np.asfortranarray(G), spaced, G[::-1].copy()[::-1]):
        coef = blm.scan(same, y, Z).coef
        assert_allclose(coef.mean / coef.scale, expected.mean / expected.scale, atol=1e-11)
        assert_allclose(coef.scale, expected.scale, 1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "p", "k"), [(12, 0, None), (70, 7, 2), (300, 26, None), (257, 2, 3)])
def test_weights_and_gaps_anywhere(order, n, p, k):
    G, y, Z = study(n, 40, p, k, seed=n)
    rng, G = np.random.default_rng(1), G.astype(np.float32, order=order)
    weights = rng.lognormal(size=y.shape if k == 2 else n)
    weights[3] = 0
    assert_matches_fits(blm.scan(G, y, Z, weights=weights), G, y, Z, weights)
    G[rng.random(G.shape) < np.linspace(0, 1, 40) ** 3] = np.nan
    for array in (y, Z, weights):
        array[rng.random(array.shape) < 0.005] = np.nan
    assert_matches_fits(blm.scan(G, y, Z, weights=weights, missing="drop"), G, y, Z, weights)


def test_awkward_candidates_keep_their_digits_or_are_flagged():
    G, y, Z = study(m=12)
    G, noise = G.astype(float), np.random.default_rng(1).standard_normal(len(y))
    Z[:, 2] = np.arange(len(y)) < 3
    G[:, 1] += 1e9
    G[:, 2] = Z[:, 0] + 1e-5 * noise
    G[:, 3] = y + 1e-4 * noise
    G[:, 4] *= 1e-120
    G[:, 5] = Z[:, 1] + 0.03 * noise
    G[0, 6] = 1e7
    G[:, 7], G[:, 8], G[:, 9] = 0.1, Z[:, 0] - 2 * Z[:, 1], np.nan
    G[:3, 10] = np.nan  # which leaves a covariate constant
    found = blm.scan(G, y, Z, missing="drop")
    assert_array_equal(np.flatnonzero(~found.ok), [7, 8, 9, 10])
    assert_matches_fits(found, G, y, Z)


def test_offsets_in_the_response_and_covariates_cost_no_digits():
    G, y, Z = study(m=5)
    assert_matches_fits(blm.scan(G, y + 1e9, Z + 1e10), G, y + 1e9, Z + 1e10)


def test_a_response_that_the_covariates_fit_exactly_has_no_bayes_factor():
    G, y, Z = study(m=5)
    found = blm.scan(G, np.c_[y, 0 * y + 2, Z[:, 0]], Z)
    assert_allclose(found.coef.mean[:, 0], blm.scan(G, y, Z).coef.mean)
    assert not found.coef.mean[:, 1:].any()
    assert np.isnan(found.log_bayes_factor[:, 1:]).all()


def test_frames_formulas_sparse_and_masked_candidates():
    G, y, Z = study()
    expected = blm.scan(G, y, Z).log_bayes_factor
    wide = pd.DataFrame(G).add_prefix("rs")
    people = pd.DataFrame(Z, columns=list("abc")).assign(y=y)
    named = [
        blm.scan(wide, "y", people),
        blm.scan(wide.astype({"rs3": float}), "y ~ a + b + c", people),
        blm.scan(wide.astype("Int8"), y, Z),
        blm.scan(wide.join(people), "y", list("abc")),
    ]
    sparse = [scipy.sparse.coo_array(G).asformat(form) for form in ("csr", "csc", "coo")]
    for found in named + [blm.scan(matrix, y, Z) for matrix in sparse]:
        assert_allclose(found.log_bayes_factor, expected)
    for found in named:
        assert found.names == tuple(wide)
        assert found.coef["rs3"].mean == found.coef.mean[3]
    masked = np.ma.masked_array(G, np.eye(*G.shape))
    found = blm.scan(masked, y, Z, missing="drop")
    assert_matches_fits(found, masked.astype(float).filled(np.nan), y, Z)


def test_tables_and_pickles():
    G, Y, Z = study(m=4, k=2)
    G[:, 1] = 1
    found = pickle.loads(pickle.dumps(blm.scan(G, pd.DataFrame(Y, columns=["u", "v"]), Z)))
    table = found.to_pandas()
    assert table.loc[("x2", "v"), "log_bayes_factor"] == found.log_bayes_factor[2, 1]
    assert table.loc[("x2", "v"), "mean"] == found.coef["x2", "v"].mean
    assert "Candidates: 4 (1 with no posterior)" in str(found.summary())
    assert found.coef[0].sample(3, rng=0).shape == (3, 2)
    assert blm.scan(G[:, :0], Y, Z).to_pandas().empty


def test_a_memory_map_is_read_in_place_whatever_the_workers(tmp_path):
    G, y, Z = study(n=2000, m=100)
    np.save(tmp_path / "G.npy", np.tile(G, 100))
    mapped = np.load(tmp_path / "G.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        found = blm.scan(mapped, y, Z, workers=3)
        assert tracemalloc.get_traced_memory()[1] < mapped.nbytes / 5
    finally:
        tracemalloc.stop()
    assert_array_equal(found.coef.mean, blm.scan(mapped, y, Z, workers=1).coef.mean)
    assert_allclose(found.coef.mean[-100:], blm.scan(G, y, Z).coef.mean)


def test_errors_name_their_cause():
    G, y, Z = study()
    frame = pd.DataFrame({"a": Z[:, 0], "twice": 2 * Z[:, 0]})
    with pytest.raises(blm.ImproperPosteriorError, match="twice"):
        blm.scan(G, y, frame)
    with pytest.raises(ValueError, match="y must have as many rows as G"):
        blm.scan(G[1:], y)
    with pytest.raises(ValueError, match="always has an intercept"):
        blm.scan(G, "twice ~ 0 + a", frame)
    with pytest.raises(ValueError, match="indexes of G and covariates differ"):
        blm.scan(pd.DataFrame(G), y, frame[::-1])
    with pytest.raises(ValueError, match="underflow"):
        blm.scan(G, np.c_[y, 1e-200 * y])
    G = G.astype(float)
    G[7, 40] = np.nan
    with pytest.raises(ValueError, match=r"G has a missing value \(NaN\) at row 7, column 40"):
        blm.scan(G, y, Z)
    G[9, 41] = np.inf
    with pytest.raises(ValueError, match=r"G must be finite.* row 9, column 41"):
        blm.scan(G, y, Z, missing="drop")


def test_errors_call_the_arguments_by_their_own_names():
    G, y, Z = study()
    frame = pd.DataFrame({"X": Z[:, 0], "y": y})
    for arguments, words in [
        ((G, y, Z + 0j), "covariates must hold real numbers"),
        ((G, y, 1e200 * Z), "a column of covariates or of y"),
        ((G, y, frame.assign(X="a")), "column 'X' of covariates"),
        ((G, "y ~ X", Z), "covariates must be a frame"),
        ((frame, "cost"), r"which G lacks; it has \['X', 'y'\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            blm.scan(*arguments)
