"""Sparse input gives what the same matrix gives dense, and is never dense as a whole."""

import pickle
import subprocess
import sys
import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import blm
import blm._stats.reduce
from blm._data.sparse import sparse_rows

FORMATS = ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]
RIDGE = blm.Ridge(0.5, standardize=False)


def scattered(rng, n=6000, p=60, density=0.08):
    X = sp.csr_array(rng.normal(1, 1, (n, p)) * (rng.random((n, p)) < density))
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n)


def one_hot(codes):
    return sp.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def factors(rng, n=6000, levels=(30, 25, 8)):
    X = sp.hstack([one_hot(rng.permutation(n) % count) for count in levels], format="csr")
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)


def beside(X, *columns):
    return sp.hstack([X, sp.csr_array(np.column_stack(columns))], format="csr")


def assert_same(post, dense, tol=1e-9):
    assert_array_equal(post.stats.dropped, dense.stats.dropped)
    assert_allclose(post.n, dense.n, rtol=1e-12)
    assert_allclose((post.coef.mean - dense.coef.mean) / dense.coef.std, 0, atol=10 * tol)
    assert_allclose(post.coef.std, dense.coef.std, rtol=tol)
    assert_allclose(post.noise_var.mean, dense.noise_var.mean, rtol=tol)


def check_fit(X, y, *prior, tol=1e-9, **options):
    post, dense = blm.fit(X, y, *prior, **options), blm.fit(X.toarray(), y, *prior, **options)
    assert_same(post, dense, tol)
    if prior:
        assert_allclose(post.log_evidence, dense.log_evidence, rtol=tol)
    return post


@pytest.fixture
def sparse_route(monkeypatch):
    """Fail if sparse rows go through dense blocks to be fitted."""
    reduce_sparse, results = blm._stats.reduce.reduce_sparse, []

    def recorded(*args):
        results.append(reduce_sparse(*args))
        return results[-1]

    monkeypatch.setattr(blm._stats.reduce, "reduce_sparse", recorded)
    yield
    assert results
    assert None not in results


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_formats(rng, form, kind):
    X, y = scattered(rng, 90, 6, 0.3)
    X = getattr(sp, f"{form}_{kind}")(X)
    post = check_fit(X, y)
    assert_allclose(post.predict(X).std, post.predict(X.toarray()).std, rtol=1e-12)


@pytest.mark.parametrize(("n", "p", "density"), [(90_001, 30, 0.2), (7, 900, 0.3), (500, 9, 0.0)])
def test_columns_become_the_rows_that_scipy_gives(rng, n, p, density):
    X, _ = scattered(rng, n, p, density)
    rows = sparse_rows(X.tocsc())
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(rows, part), getattr(X, part))


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_full_columns_among_dummies(rng, sparse_route, intercept, missing):
    """Nearly full columns go through the dense kernels, wherever they stand."""
    X, y = factors(rng)
    full = rng.normal([0, 50, 0, -3], 1, (len(y), 4)) * (rng.random((len(y), 4)) < 0.95)
    X = beside(X, *full.T)[:, rng.permutation(X.shape[1] + 4)]
    Y, weights = np.column_stack([y, full.sum(axis=1) + 1e-3 * y]), rng.integers(0, 4, len(y))
    if missing == "drop":
        X.data[::211] = np.nan
    check_fit(X, Y, RIDGE, weights=weights, missing=missing, intercept=intercept)


def test_each_prior_against_its_formula(model, data, intercept, weighting):
    X, y = data[0] * (np.random.default_rng(0).random(data[0].shape) < 0.5), data[1]
    options = {"intercept": intercept, **weighting}
    post = blm.fit(sp.csr_array(X), y, model.prior, **options)
    assert_allclose(post.coef.mean, model.exact(X, y, **options).mean, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(("n", "p"), [(40_000, 20), (6000, 60), (3000, 300)])
def test_against_least_squares(rng, sparse_route, n, p):
    X, y = scattered(rng, n, p)
    coef, rss, *_ = np.linalg.lstsq(np.column_stack([np.ones(n), X.toarray()]), y)
    post = blm.fit(X, y)
    assert_allclose(post.coef.mean, coef, atol=1e-11)
    assert_allclose(post.noise_var.mean, rss[0] / (n - p - 3), rtol=1e-11)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, float, np.longdouble])
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_duplicates_and_disorder_leave_the_input_alone(rng, form, dtype, index):
    lines, width = (5000, 60) if form == "csr" else (60, 5000)
    X = getattr(sp, f"{form}_array")((5000, 60), dtype=dtype)
    X.data = rng.integers(0, 9, 30_000).astype(dtype)
    X.indices = rng.integers(0, width, 30_000).astype(index)
    X.indptr = np.linspace(0, 30_000, lines + 1).astype(index)
    X.has_canonical_format = True  # a stale flag is not believed
    before = [array.copy() for array in (X.data, X.indices, X.indptr)]
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False
    check_fit(X, rng.standard_normal(5000)).predict(X)
    for array, copy in zip((X.data, X.indices, X.indptr), before, strict=True):
        assert_array_equal(array, copy)


@pytest.mark.parametrize(
    ("form", "part", "at", "value"),
    [
        *(
            (form, *damage)
            for form in ("csr", "csc", "bsr")
            for damage in [
                ("indices", 3, -1),
                ("indices", -1, 10**6),
                ("indptr", 0, 1),
                ("indptr", 2, 10**6),
                ("indptr", -1, 10**6),
                *((part, None, None) for part in ("data", "indices", "indptr")),
            ]
        ),
        ("coo", "row", 0, 50),
        ("coo", "col", 0, -1),
        ("coo", "data", None, None),
        ("lil", "rows", 0, [0, 1, 2, 3, 4, 5, 6]),
    ],
)
def test_malformed_arrays_are_refused(rng, form, part, at, value):
    X, y = scattered(rng, 50, 6, 0.5)
    post, estimator, X = blm.fit(X, y), blm.sklearn.Lasso().fit(X, y), X.asformat(form)
    if at is None:
        setattr(X, part, getattr(X, part)[:-1])
    else:
        getattr(X, part)[at] = value
    for call in (lambda: blm.fit(X, y), lambda: post.predict(X), lambda: estimator.predict(X)):
        with pytest.raises(ValueError, match="malformed sparse"):
            call()


def test_wrong_types_and_shapes(rng):
    X, y = scattered(rng, 50, 6, 0.5)
    with pytest.raises(TypeError, match="complex"):
        blm.fit(X * 1j, y)
    with pytest.raises(ValueError, match="one value for each row"):
        blm.fit(X, y[1:])
    with pytest.raises(ValueError, match="6 columns"):
        blm.fit(X, y).predict(X[:, :5])


def test_vectors_and_empty_matrices(rng):
    X, y = scattered(rng, 50, 6, 0.5)
    dense, post = X.toarray(), blm.fit(X, y)
    assert_same(blm.fit(sp.coo_array(dense[:, 0]), y), blm.fit(dense[:, 0], y))
    assert_allclose(post.predict(sp.coo_array(dense[3])).mean, post.predict(dense[3]).mean)
    assert post.predict(X[:0]).std.shape == (0,)
    check_fit(X[:, :0], y)
    check_fit(sp.csr_array((6000, 60)), rng.standard_normal(6000), RIDGE)


@pytest.mark.parametrize("make", [scattered, factors])
def test_weights_counts_and_missing(rng, sparse_route, intercept, make):
    X, y = make(rng)
    weights, counts = rng.uniform(0, 2, (2, len(y))) * (rng.random((2, len(y))) < 0.9)
    X.data[::501] = y[::77] = weights[5] = np.nan
    options = {"weights": weights, "counts": counts, "missing": "drop", "intercept": intercept}
    assert check_fit(X, y, RIDGE, **options).stats.dropped > 100


@pytest.mark.parametrize("n", [50, 6000])
@pytest.mark.parametrize(
    ("value", "missing"), [(np.nan, "raise"), (np.inf, "raise"), (-np.inf, "drop")]
)
def test_bad_values_are_located_even_with_no_weight(rng, n, value, missing):
    X, y = scattered(rng, n)
    X = X.tolil()
    X[41, 7] = value
    with pytest.raises(ValueError, match="row 41, column 7"):
        blm.SufficientStats.from_data(X, y, np.arange(n) != 41, missing=missing)


def test_bad_weights_and_ranges(rng):
    X, y = scattered(rng)
    with pytest.raises(ValueError, match="weights must not be negative"):
        blm.fit(X, y, weights=-np.ones(len(y)))
    with pytest.raises(blm.ImproperPosteriorError, match="too few rows"):
        blm.fit(X, y, weights=0)
    for scale, words in [(1e200, "overflow"), (1e-200, "underflow")]:
        with pytest.raises(ValueError, match=words):
            blm.fit(X * scale, y)


@pytest.mark.parametrize("make", [scattered, factors])
@pytest.mark.parametrize("case", ["shared", "own weights", "own missing"])
def test_responses(rng, sparse_route, make, case):
    X, y = make(rng)
    Y = y[:, None] * [1, -2, 3] + rng.standard_normal((len(y), 3))
    weights = rng.uniform(0.5, 2, Y.shape) if case == "own weights" else None
    if case == "own missing":
        Y[rng.random(Y.shape) < 0.1] = np.nan
    post = check_fit(X, Y, RIDGE, weights=weights, missing="drop")
    assert_allclose(post.predict(X).mean, post.predict(X.toarray()).mean, atol=1e-9)
    check_fit(X[:200], Y[:200], RIDGE, missing="drop")


@pytest.mark.parametrize("make", [scattered, factors])
def test_groups_of_very_unequal_size(rng, sparse_route, make):
    X, y = make(rng, 20_000)
    groups = rng.choice(list("abcde"), len(y), p=[0.002, 0.5, 0.02, 0.476, 0.002])
    post = check_fit(X, y, RIDGE, groups=groups, weights=rng.uniform(0.5, 2, len(y)))
    ours, dense = post.predict(X, groups=groups), post.predict(X.toarray(), groups=groups)
    assert_allclose(ours.std, dense.std, rtol=1e-12)
    assert_allclose(ours.sample(2, rng=0), dense.sample(2, rng=0), atol=1e-10)


def test_workers_change_nothing(rng, sparse_route):
    X, y = factors(rng, 200_000)
    one, four = (blm.fit(X, y, RIDGE, workers=workers) for workers in (1, 4))
    assert_array_equal(one.coef.mean, four.coef.mean)
    assert_array_equal(one.predict(X).std, four.predict(X).std)


@pytest.mark.parametrize("hidden", [False, True])
def test_offsets_cost_no_digits(rng, sparse_route, hidden):
    """With ``hidden``, the column is zero in most rows, but those have next to no weight."""
    X, y = scattered(rng)
    time, kept = rng.integers(0, 1000, len(y)), rng.random(len(y)) < (0.2 if hidden else 1)
    weights, y = np.where(kept, 1, 1e-60), np.round(y + time)
    post = blm.fit(beside(X, (time + 1e14) * kept), y + 1e12, weights=weights)
    near = blm.fit(beside(X, time).toarray(), y, weights=weights)
    assert_allclose(post.coef.mean[1:], near.coef.mean[1:], atol=1e-10)
    ours, theirs = post.predict(beside(X, time + 1e14)), near.predict(beside(X, time).toarray())
    assert_allclose(ours.mean_var, theirs.mean_var, rtol=1e-9)


@pytest.mark.parametrize(("make", "prior"), [(scattered, ()), (factors, (blm.Ridge(1e-12),))])
def test_a_close_fit_keeps_its_residuals(rng, sparse_route, make, prior):
    X, _ = make(rng)
    y = X @ rng.standard_normal(X.shape[1]) + 1e-7 * rng.standard_normal(X.shape[0])
    dense = blm.fit(X.toarray(), y, *prior)
    assert_allclose(blm.fit(X, y, *prior).noise_var.mean, dense.noise_var.mean, rtol=1e-7)


@pytest.mark.parametrize("penalty", [1.0, 1e-10])
def test_one_hot_blocks_against_exact_arithmetic(rng, sparse_route, penalty):
    X, y = factors(rng, 20_000, (12, 9, 5))
    y = np.round(4 * y)  # so that the cross products are exact
    A = np.column_stack([np.ones(len(y)), X.toarray()])
    with mpmath.workdps(50):
        cov = (mpmath.matrix(A.T @ A) + mpmath.diag([0] + [penalty] * X.shape[1])) ** -1
        mean = np.array((cov * mpmath.matrix(A.T @ y)).tolist(), float)[:, 0]
        std = np.sqrt([float(cov[j, j]) for j in range(len(mean))])
        row_var = float((mpmath.matrix(A[:1]) * cov * mpmath.matrix(A[0]))[0])
    post = blm.fit(X, y, blm.Gaussian(precision=penalty, noise_var=1.0))
    assert_allclose(post.coef.mean, mean, atol=1e-10)
    assert_allclose(post.coef.std, std, rtol=1e-10)
    assert_allclose(post.predict(X).mean_var[0], row_var, rtol=1e-9)


def test_nested_rare_repeated_and_empty_levels(rng, sparse_route, intercept):
    town = np.minimum(rng.zipf(1.6, 20_000), 150) - 1
    blocks = [one_hot(town // 5), one_hot(town), one_hot(rng.integers(0, 2, len(town)))]
    X = sp.hstack([*blocks, blocks[0][:, :3], sp.csr_array((len(town), 2))], format="csr")
    X = beside(X, np.full(len(town), 0.1), rng.normal(100, 1, len(town)))
    check_fit(X, rng.standard_normal(len(town)), RIDGE, weights=0.1, intercept=intercept)


def test_long_runs_of_equal_terms_keep_their_digits(rng, sparse_route):
    X, y = factors(rng, 30_000, (2, 300))
    X = X[:, 1:-1]  # of full rank, so that each column's squares are its own sum
    factor = blm.SufficientStats.from_data(X, y, 0.1).factor(centred=False)
    assert_allclose(np.sum(factor**2, axis=0)[:-1], 0.1 * X.sum(axis=0), rtol=2e-14)


def test_long_runs_of_equal_pairs_keep_their_digits(rng, sparse_route):
    X, y = factors(rng, 200_000, (3, 4, 30))
    X = X[:, 1:-1][:, [0, 1, *range(3, 35)]]
    factor = blm.SufficientStats.from_data(X, y, 0.1).factor(centred=False)[:, :-1]
    assert_allclose((factor.T @ factor)[:2, 2:5], 0.1 * (X.T @ X).toarray()[:2, 2:5], rtol=2e-14)


def test_a_flat_prior_names_collinear_levels(rng, sparse_route):
    X, y = scattered(rng)
    X = sp.hstack([X, one_hot(np.arange(len(y)) % 3)])
    with pytest.raises(blm.ImproperPosteriorError, match="'Intercept', 'x60', 'x61', 'x62' are"):
        blm.fit(X, y)


def test_a_baseline_level_of_one_row(rng, sparse_route):
    codes = np.append(0, 1 + np.arange(1_000_000) % 20)
    y = rng.standard_normal(len(codes))
    means = np.bincount(codes, y) / np.bincount(codes)
    post = blm.fit(one_hot(codes)[:, 1:], y)
    assert_allclose(post.coef.mean, [means[0], *(means[1:] - means[0])], atol=1e-11)


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7, 1e-9, 1e-11])
def test_nearly_collinear_columns_are_not_taken_for_collinear(rng, gap):
    X, y = scattered(rng)
    twin = X[:, [3]].toarray()[:, 0] * (1 + gap * rng.standard_normal(len(y)))
    check_fit(beside(X, twin), y, tol=1e-14 / gap)


def test_ill_conditioned_throughout(rng):
    X, y = scattered(rng, p=80)
    check_fit(beside(X, *np.vander(rng.random(len(y)), 12).T[:-1]), y, tol=1e-7)


@pytest.mark.parametrize(
    "prior",
    [
        RIDGE,
        blm.Ridge(1e-9),
        blm.Gaussian(cov=np.arange(63.0) % 3, noise_var=1.0),
        blm.Gaussian(cov=np.ones((63, 63)), noise_var=1.0),
    ],
)
def test_predictions(rng, prior, intercept):
    X, y = factors(rng)
    post = blm.fit(X, y, prior, intercept=intercept)
    new = sp.vstack([X, scattered(rng, 12_000, 63)[0]], format="csr")
    new.data[4] = np.nan
    ours, dense = post.predict(new, weights=2.0), post.predict(new.toarray(), weights=2.0)
    assert np.isnan(ours.mean).sum() == 1
    assert_allclose(ours.mean, dense.mean, atol=1e-9)
    assert_allclose(ours.mean_var, dense.mean_var, rtol=1e-9, atol=1e-25)
    assert_allclose(ours.sample(2, rng=0), dense.sample(2, rng=0), atol=1e-8)
    assert_allclose(post.predict(X[:9]).cov, post.predict(X[:9].toarray()).cov, atol=1e-12)
    new.data[7] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*row 2,"):
        post.predict(new)


def test_rows_changed_after_predict_are_noticed(rng):
    X, y = scattered(rng)
    predictive = blm.fit(X, y).predict(X)
    X.indices[:], X.indptr[1::2] = 10**9, -5
    with pytest.raises(ValueError, match="changed after predict"):
        predictive.sample()


def test_updates_batches_and_estimates(rng):
    X, y = scattered(rng, 12_000)
    dense, halves = blm.fit(X.toarray(), y), [(X[:6000], y[:6000]), (X[6000:], y[6000:])]
    assert_same(blm.fit(*halves[0]).update(*halves[1]), dense)
    assert_same(blm.fit(blm.SufficientStats.from_batches(halves)), dense)
    for n in (30, 100, 12_000):
        prior = blm.Laplace(2.0, noise_var=1.0)
        ours, theirs = (blm.map_estimate(A, y[:n], prior) for A in (X[:n], X[:n].toarray()))
        assert_allclose(ours.coef, theirs.coef, atol=1e-7)


@pytest.mark.parametrize("prior", [RIDGE, blm.Gaussian(cov=np.ones((6, 6)), noise_var=1.0)])
def test_streams_banks_and_rolling(rng, prior):
    X, y = scattered(rng, 600, 6, 0.3)

    def results(X):
        stream, bank = blm.Stream(6, prior), blm.StreamBank(3, 6, prior)
        stream.update(X[:300], y[:300])
        stream.remove(X[:10], y[:10])
        bank.update(np.arange(600) % 3, X, y)
        rolled = pickle.loads(pickle.dumps(blm.rolling(X, y, prior, window=50)))
        reads = [stream.run(X[300:], y[300:]), stream.predict(X), bank.predict(X), rolled.forecast]
        return np.concatenate([read.mean.ravel() for read in reads])

    assert_allclose(results(X), results(X.toarray()), atol=1e-10)


def test_never_dense_as_a_whole(rng):
    X, y = factors(rng, 200_000, (200, 100))
    tracemalloc.start()
    blm.fit(X, y, RIDGE).predict(X).sample()
    blm.fit(X, y, blm.Gaussian(cov=np.ones((300, 300)), noise_var=1.0)).predict(X[:50_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200_000 * 300 / 10


def test_importing_blm_does_not_load_scipy_sparse():
    code = (
        "import sys, scipy.linalg, scipy.special; before = 'scipy.sparse' in sys.modules; "
        "import blm; assert before or 'scipy.sparse' not in sys.modules"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize("seed", range(12))
def test_drawn_mixtures_of_columns(sparse_route, seed):
    rng = np.random.default_rng(seed)
    levels = [rng.choice([70, 320]), *rng.integers(2, 9, rng.integers(0, 3))]
    X, y = factors(rng, 7001, levels)
    full = rng.normal(rng.choice([0, 1e3]), 1, (len(y), rng.integers(1, 4)))
    rare = scattered(rng, len(y), 3)[0].toarray()
    X = beside(X, *full.T, *rare.T, rare @ rng.choice([0, 1, 0.3], 3))
    X = X[:, rng.permutation(X.shape[1])].asformat(rng.choice(["csr", "csc"]))
    options = {"intercept": bool(seed % 2), "missing": "drop" if seed % 3 == 0 else "raise"}
    if seed % 3 == 0:
        X.data[::997] = np.nan
    if seed % 4:
        options["weights"] = rng.uniform(0, 2, len(y)) * (rng.random(len(y)) < 0.9)
    check_fit(X, y + full[:, 0], RIDGE, tol=1e-8, **options)
