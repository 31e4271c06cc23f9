import _thread
import json
import pickle
import threading
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet, enet_path, lars_path

import blm

SHAPES = pytest.mark.parametrize(("n", "p"), [(120, 8), (30, 60)], ids=["tall", "wide"])
LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array], ids=["dense", "sparse"])


def make(n, p, seed=0):
    """Columns of unequal scales, mostly zero but for the first, which has an offset."""
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 1, (n, p)) * (rng.random((n, p)) < 0.4) * rng.uniform(0.3, 3, p)
    X[:, 0] = rng.normal(10, 1, n)
    return X, 2 + X[:, :4] @ [1, -2, 0.5, 1] + rng.normal(size=n)


@SHAPES
@LAYOUTS
@pytest.mark.parametrize("l1_ratio", [1, 0.4])
def test_matches_scikit_learn(n, p, layout, l1_ratio):
    X, y = make(n, p)
    path = blm.lasso_path(layout(X), y, l1_ratio=l1_ratio, tol=1e-12)
    Z = (X - X.mean(0)) / X.std(0)
    options = {"eps": 1e-2 if p > n else 1e-3, "tol": 1e-13, "max_iter": 10**6, "alphas": 100}
    alphas, slopes, _ = enet_path(Z, y - y.mean(), l1_ratio=l1_ratio, **options)
    assert_allclose(path.alphas, alphas, rtol=1e-12)
    assert_allclose(path.coef[:, 1:] * X.std(0), slopes.T, atol=1e-7)
    assert_allclose(path.predict(layout(X)), y.mean() + Z @ slopes, atol=1e-6)
    assert not path.coef[0, 1:].any()
    assert path.coef[1, 1:].any()


@SHAPES
@LAYOUTS
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_meets_the_optimality_conditions(n, p, layout, standardize, l1_ratio, intercept, rng):
    X, y = make(n, p, 1)
    weights, counts, factor = *rng.uniform(0.2, 3, (2, n)), rng.uniform(0.5, 2, p)
    weights[3] = counts[5] = factor[1] = 0
    options = {"standardize": standardize, "intercept": intercept, "l1_ratio": l1_ratio}
    path = blm.lasso_path(
        layout(X), y, penalty_factor=factor, weights=weights, counts=counts, tol=1e-13, **options
    )
    w, total = weights * counts, counts[weights > 0].sum()
    sd = np.sqrt(w @ (X - intercept * (w @ X) / w.sum()) ** 2 / total) if standardize else 1
    for alpha, coef, fitted in zip(path.alphas, path.coef, path.predict(X).T, strict=True):
        b = coef[-p:] * sd
        force = X.T @ (w * (y - fitted)) / total / sd - alpha * factor * (1 - l1_ratio) * b
        limit = alpha * factor * l1_ratio
        assert_allclose(force, np.where(b, limit * np.sign(b), force.clip(-limit, limit)), 0, 1e-8)
    assert [np.count_nonzero(coef[-p:]) > 1 for coef in path.coef[:2]] == [False, True]


@SHAPES
@LAYOUTS
def test_gap_bounds_the_distance_from_the_minimum(n, p, layout):
    X, y = make(n, p)
    path = blm.lasso_path(layout(X), y, standardize=False, tol=1e-2)
    exact = blm.lasso_path(X, y, standardize=False, tol=1e-13)
    rough, least = (
        ((y - fit.predict(X).T) ** 2).sum(1) / 2 + n * fit.alphas * abs(fit.coef[:, 1:]).sum(1)
        for fit in (path, exact)
    )
    assert ((rough - least) / (n * y.var()) <= path.gap + 1e-13).all()


def test_published_diabetes_path(reference_data):
    published = json.loads((reference_data / "published.json").read_text())["diabetes_lasso_path"]
    table = np.loadtxt(reference_data / "diabetes.csv", delimiter=",", skiprows=1)
    X, y = table[:, 1:], table[:, 0]
    alphas = np.append(np.geomspace(2.2, 1e-3, 2000), 0)
    slopes = blm.lasso_path(X, y, alphas, standardize=False, tol=1e-12).coef[:, 1:]
    changes = np.diff((slopes != 0).astype(int), axis=0)
    events = [changes[i, j] * (j + 1) for i, j in np.argwhere(changes)]
    assert events == published["full_sequence"]
    norms = abs(slopes).sum(1)
    active = np.flatnonzero(slopes[abs(norms - 1000).argmin()]) + 1
    assert set(active) == set(published["active_at_l1_1000"])
    assert norms[-1] == pytest.approx(published["l1_at_ols"], abs=0.05)


def test_passes_through_the_knots_of_lars():
    X, y = make(30, 60)
    alphas, _, slopes = lars_path(X, y, method="lasso", alpha_min=1e-2)
    path = blm.lasso_path(X, y, alphas, standardize=False, intercept=False, tol=1e-13)
    assert_allclose(path.coef, slopes.T, atol=1e-8)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("factor", "expected"),
    [(None, [2.5, 1.5, 0]), ((0, 1, 1), [3, 1.5, 0]), ({"x0": np.inf}, [0, 1.5, 0])],
)
def test_zero_unpenalised_and_barred_columns(factor, expected, standardize):
    X = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])
    options = {"penalty_factor": factor, "standardize": standardize, "intercept": False}
    assert_allclose(blm.lasso_path(X, X @ [3, 2, 0], [0.5], **options).coef, [expected])


def test_ridge_end_and_the_order_of_alphas(data):
    X, y = data
    alphas = [0.1, 5, 0, 0.1]
    path = blm.lasso_path(X, y, alphas, l1_ratio=0, tol=1e-13)
    assert_array_equal(path.alphas, alphas)
    for alpha, estimate in zip(alphas, path, strict=True):
        prior = blm.Ridge(40 * alpha) if alpha else blm.Flat()
        assert_allclose(estimate.coef, blm.fit(X, y, prior).coef.mean, rtol=1e-9)


@SHAPES
@LAYOUTS
@pytest.mark.parametrize("verb", [blm.lasso_path, lambda *a, **k: blm.lasso_cv(*a, rng=0, **k)])
def test_units_change_nothing(n, p, layout, verb, rng):
    X, y = make(n, p)
    units = 10 ** rng.uniform(-100, 100, p)
    ours = verb(layout(X * units), y * 1e90, weights=1e-7, tol=1e-12)
    plain = verb(X, y, tol=1e-12)
    assert_allclose(ours.coef * np.r_[1, units] / 1e90, plain.coef, atol=1e-8)
    for name in {"best", "best_1se"} & set(dir(plain)):
        assert_allclose(getattr(ours, name).coef[0] / 1e90, getattr(plain, name).coef[0])


@pytest.mark.parametrize(("n", "p"), [(120, 8), (5000, 40), (30, 60)])
@LAYOUTS
def test_constant_zero_and_duplicate_columns(n, p, layout, rng):
    X, y = make(n, p)
    weights = rng.uniform(0.5, 2, n)
    padded = np.c_[X, X[:, 1], np.full(n, 0.1), np.zeros(n)]
    ours = blm.lasso_cv(layout(padded), y, weights=weights, rng=0, tol=1e-12)
    plain = blm.lasso_cv(X, y, weights=weights, rng=0, tol=1e-12)
    assert not ours.coef[:, -2:].any()
    assert_allclose(ours.predict(padded), plain.predict(X), atol=1e-7)
    assert_allclose(ours.error, plain.error, rtol=1e-7)


@SHAPES
def test_constant_response(n, p):
    fit = blm.lasso_cv(make(n, p)[0], np.full(n, 0.3))
    assert_allclose(fit.coef, np.tile(0.3 * np.eye(1, p + 1), (100, 1)))
    assert fit.alpha == fit.alpha_1se == 1


@SHAPES
def test_exact_fits_and_pure_noise(n, p, rng):
    X = rng.normal(size=(n, p))
    exact = blm.lasso_cv(X, 1 + 3 * X[:, 2], rng=0)
    assert exact.alpha == exact.alphas[-1]
    assert np.flatnonzero(exact.best.coef).tolist() == [0, 3]
    noises = [blm.lasso_cv(X, rng.normal(size=n), rng=0).best_1se for _ in range(10)]
    assert sum(not fit.coef[1:].any() for fit in noises) >= 7


@SHAPES
@LAYOUTS
def test_cross_validation_matches_refitting(n, p, layout, intercept, rng):
    X, y = make(n, p)
    labels, (weights, counts) = rng.choice(list("abc"), n), rng.uniform(0.5, 2, (2, n))
    alphas, w = [0.3, 1, 0.03, 0.1], weights * counts
    options = {"l1_ratio": 0.7, "intercept": intercept, "weights": weights, "counts": counts}
    fit = blm.lasso_cv(layout(X), y, alphas, folds=labels, tol=1e-13, **options)
    errors, sizes = np.empty((3, 4)), [counts[labels == label].sum() for label in "abc"]
    for k, label in enumerate("abc"):
        out, into = labels == label, labels != label
        total, mean = counts[into].sum(), np.average(X[into], 0, w[into])
        Z = X / np.sqrt(w[into] @ (X[into] - intercept * mean) ** 2 / total)
        for i, alpha in enumerate(np.multiply(alphas, total / w[into].sum())):
            peer = ElasticNet(alpha, l1_ratio=0.7, fit_intercept=intercept, tol=1e-13)
            peer.set_params(max_iter=10**6).fit(Z[into], y[into], w[into])
            errors[k, i] = w[out] @ (y[out] - peer.predict(Z[out])) ** 2 / sizes[k]
    error = np.average(errors, 0, sizes)
    error_se = np.sqrt(np.average((errors - error) ** 2, 0, sizes) / 2)
    assert_allclose(fit.fold_error, errors, rtol=1e-6)
    assert_allclose([fit.error, fit.error_se], [error, error_se], rtol=1e-5)
    i = error.argmin()
    assert fit.alpha == alphas[i]
    assert fit.alpha_1se == np.compress(error <= error[i] + error_se[i], alphas).max()
    whole = blm.lasso_path(X, y, alphas, tol=1e-13, **options)
    assert_allclose(fit.best, whole.coef[i], atol=1e-9)


@SHAPES
def test_frames_and_missing_rows(n, p):
    X, y = make(n, p)
    names, labels = [f"c{j}" for j in range(p)], np.arange(n) % 4
    frame = pd.DataFrame(X, columns=names).assign(y=y, fold=labels.astype(float))
    frame.loc[0, "c1"] = frame.loc[1, "y"] = frame.loc[2, "fold"] = np.nan
    with pytest.raises(ValueError, match="folds has a missing label at row 2"):
        blm.lasso_cv(frame, "y", folds="fold")
    factor = pd.Series({"c5": 0.0, "c1": 2.0})
    fit = blm.lasso_cv(frame, "y", folds="fold", missing="drop", penalty_factor=factor)
    factor = factor.reindex(names, fill_value=1).to_numpy()
    plain = blm.lasso_cv(X[3:], y[3:], folds=labels[3:], penalty_factor=factor)
    fit = pickle.loads(pickle.dumps(fit))
    assert fit.names == fit.best.names == ["Intercept", *names]
    assert_allclose(fit.error, plain.error)
    fitted = fit.best.predict(frame[frame.columns[::-1]])
    assert_allclose(fitted, np.r_[np.nan, plain.best.coef[0] + X[1:] @ plain.best.coef[1:]])
    assert fit.best.predict(X[1]) == pytest.approx(fitted[1])
    assert fit.predict(X[1]).shape == (100,)


def test_statistics_and_dask_stand_for_the_rows():
    X, y = make(120, 8)
    labels, lazy = np.arange(120) % 5, (da.from_array(X, 50), da.from_array(y, 35))
    path, fit = blm.lasso_path(X, y), blm.lasso_cv(X, y, folds=labels)
    assert_allclose(blm.lasso_path(blm.SufficientStats.from_data(X, y)).coef, path.coef)
    assert_allclose(blm.lasso_path(*lazy).coef, path.coef)
    assert_allclose(blm.lasso_cv(*lazy, rng=1).error, blm.lasso_cv(X, y, rng=1).error)
    grouped = blm.SufficientStats.from_data(X, y, groups=labels)
    assert_allclose(blm.lasso_cv(grouped).error, fit.error)
    with pytest.raises(ValueError, match="statistics cannot be cut into folds"):
        blm.lasso_cv(blm.SufficientStats.from_data(X, y))


def test_cross_validation_reads_each_chunk_once():
    X, y = make(120, 8)
    reads = []
    lazy = da.from_array(X, 40).map_blocks(lambda b: reads.append(1) or b, meta=X[:0])
    blm.lasso_cv(lazy, y)
    assert len(reads) == 3


@pytest.mark.parametrize(("n", "p"), [(2000, 40_000), (30_000, 20_000)])
def test_large_sparse_data_is_never_dense(n, p, rng):
    X = sp.random_array((n, p), density=5 / n, rng=rng, format="csr")
    y = X[:, :20] @ np.full(20, 5.0) + 0.01 * rng.normal(size=n)
    tracemalloc.start()
    fit = blm.lasso_cv(X, y, [2 / n], standardize=False, folds=2, rng=0)
    estimate = blm.map_estimate(X, y, blm.Laplace(2.0, noise_var=1.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * p / 10
    peer = ElasticNet(2 / n, l1_ratio=1, tol=1e-12).fit(X, y)
    for ours in (fit.best, estimate):
        assert_allclose(ours.coef, np.r_[peer.intercept_, peer.coef_], atol=1e-6)


@pytest.mark.parametrize(
    ("l1_ratio", "tol", "free", "twins"),
    [(1, 1e-6, 0, 0), (0.3, 1e-10, 0, 0), (1, 1e-8, 3, 0), (1, 1e-12, 0, 300)],
)
def test_thousands_of_nonzero_sparse_slopes(l1_ratio, tol, free, twins, rng):
    # These are swept directly, and near twins send the solver back to Newton steps.
    n, p = 2500, 2600
    X = sp.random_array((n, p), density=3 / n, rng=rng, format="csc")
    near = X[:, :twins]
    near.data *= 1 + 1e-4 * rng.normal(size=near.nnz)
    X = sp.hstack([X[:, : p - twins], near], "csc")
    y, factor = X @ rng.normal(size=p) + 5, np.arange(p) >= free
    options = {"l1_ratio": l1_ratio, "penalty_factor": factor, "standardize": False, "tol": tol}
    path = blm.lasso_path(X, y, np.geomspace(1, 0.05, 8) / n, **options)
    assert np.count_nonzero(path.coef[-1]) > 1300
    for alpha, coef, fitted in zip(n * path.alphas, path.coef, path.predict(X).T, strict=True):
        slopes, residual, centred = coef[1:], y - fitted, y - y.mean()
        l1, l2, pull = alpha * l1_ratio, alpha * (1 - l1_ratio), abs(X.T @ residual)
        assert_allclose(pull[:free], 0, atol=1e-10)
        primal = residual @ residual / 2 + factor @ (l1 * abs(slopes) + l2 * slopes**2 / 2)
        point = residual if l2 else residual * min(1, l1 / pull.max())
        dual = point @ (centred - point / 2)
        dual -= (np.maximum(pull - l1, 0) ** 2).sum() / (2 * l2) if l2 else 0
        assert primal - dual <= tol * (centred @ centred)


def test_elastic_net_with_far_more_nonzero_slopes_than_rows(rng):
    X, y = rng.normal(size=(10, 1500)), rng.normal(size=10)
    alphas, options = [300, 100, 1, 0.01], {"standardize": False, "intercept": False}
    path = blm.lasso_path(X, y, alphas, l1_ratio=0, tol=1e-14, **options)
    exact = [X.T @ np.linalg.solve(X @ X.T + 10 * alpha * np.eye(10), y) for alpha in alphas]
    assert_allclose(path.coef, exact, atol=1e-8)


@pytest.mark.parametrize("verb", [blm.lasso_path, blm.lasso_cv])
def test_a_miss_warns_once_with_its_gap(verb, monkeypatch):
    monkeypatch.setattr("blm._solvers.lasso.MAX_PASSES", 1)
    monkeypatch.setattr("blm._solvers.lasso._STAGE_RATIO", np.inf)
    with pytest.warns(blm.ConvergenceWarning, match=r"gap of [\d.e-]+, above tol") as caught:
        fit = verb(*make(80, 300), [10, 0.01])
    assert [warning.filename for warning in caught] == [__file__]
    assert fit.gap[0] <= 1e-6 < fit.gap[1]


def test_can_be_interrupted(monkeypatch):
    monkeypatch.setattr("blm._solvers.lasso.MAX_PASSES", 10**12)
    X, y = make(30, 60)
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        blm.lasso_path(X, y, tol=1e-300)


def test_progress(data, capsys):
    blm.lasso_cv(*data)
    assert not capsys.readouterr().err
    blm.lasso_cv(*data, progress=True)
    assert "/600" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": []}, "one or more"),
        ({"alphas": [1, -1]}, "alphas must not be negative"),
        ({"alphas": [np.nan]}, "alphas must be finite"),
        ({"l1_ratio": 1.5}, "from 0 to 1"),
        ({"l1_ratio": 0}, "no default grid"),
        ({"penalty_factor": [1, 1]}, r"shape \(4,\)"),
        ({"penalty_factor": [1, 1, -1, 1]}, "-1.0 at column 2"),
        ({"penalty_factor": {"z": 0}}, "'z', which X lacks"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 41}, "at most the number of rows, 40"),
        ({"folds": [0, 1]}, "folds must have one label for each row"),
        ({"folds": np.zeros(40)}, "at least two folds"),
        ({"weights": 0}, "at least two folds"),
        ({"tol": 0}, "tol must be positive"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(ValueError, match=message):
        blm.lasso_cv(*data, **options)
