import _thread
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, Lasso, Ridge, lars_path

import blm
from blm._solvers.lasso import LassoSolver

pytestmark = pytest.mark.filterwarnings("error::blm.ConvergenceWarning")

# Tall data is solved from its triangle and the others from their rows.
each_shape = pytest.mark.parametrize(("n", "p"), [(200, 12), (60, 50), (30, 150)])
each_intercept = pytest.mark.parametrize("intercept", [True, False])


def make_data(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1)) + 1
    return X, 2 + X[:, :4] @ rng.uniform(1, 3, min(p, 4)) + rng.standard_normal(n)


def lasso(X, y, penalty, **options):
    return blm.map_estimate(X, y, blm.Laplace(penalty / 4, noise_var=4), **options)


def coef_of(model):
    return np.r_[model.intercept_, model.coef_] if model.fit_intercept else model.coef_


def objective(X, y, slopes, l1):
    return np.sum((y - X @ slopes) ** 2) / 2 + np.sum(l1 * np.abs(slopes))


def assert_optimal(X, y, slopes, l1, l2=0.0):
    """The Karush-Kuhn-Tucker conditions, in each column's own units."""
    pull = X.T @ (y - X @ slopes) - l2 * slopes
    violation = np.where(slopes == 0, np.abs(pull) - l1, np.abs(pull - np.copysign(l1, slopes)))
    assert np.all(violation <= 1e-8 * np.linalg.norm(X, axis=0) * np.linalg.norm(y))


@each_shape
@each_intercept
@pytest.mark.parametrize("alpha", [1.0, 0.1, 0.02])
def test_matches_scikit_learn(n, p, intercept, alpha):
    X, y = make_data(n, p)
    weights, counts = np.random.default_rng(1).uniform(0.5, 2, (2, n))
    weights[3] = counts[5] = 0
    both = weights * counts
    peer = Lasso(alpha, fit_intercept=intercept, tol=1e-13, max_iter=10**6).fit(X, y, both)
    result = lasso(X, y, alpha * both.sum(), intercept=intercept, weights=weights, counts=counts)
    assert_allclose(result.coef, coef_of(peer), atol=1e-8)
    assert_array_equal(result.coef == 0, coef_of(peer) == 0)
    assert 0 <= result.gap <= 1e-8
    assert result.names == ["Intercept"] * intercept + [f"x{j}" for j in range(p)]


def test_follows_the_exact_path_on_diabetes():
    X, y = load_diabetes(return_X_y=True)
    alphas, _, path = lars_path(X, y - y.mean(), method="lasso")
    for alpha, slopes in zip(alphas, path.T, strict=True):
        assert_allclose(lasso(X, y, alpha * len(y)).coef[1:], slopes, atol=1e-6)


@each_shape
@each_intercept
def test_statistics_stand_for_their_rows(n, p, intercept):
    X, y = make_data(n, p)
    stats = blm.SufficientStats.from_batches([(X[:9], y[:9]), (X[9:], y[9:])])
    prior = blm.Laplace(3.0, noise_var=0.5)
    expected = blm.map_estimate(X, y, prior, intercept=intercept).coef
    assert_allclose(blm.map_estimate(stats, prior, intercept=intercept).coef, expected, atol=1e-9)
    by_keyword = blm.map_estimate(stats, prior=prior, intercept=intercept)
    assert_allclose(by_keyword.coef, expected, atol=1e-9)


@each_shape
@each_intercept
def test_gaussian_prior_gives_ridge(n, p, intercept):
    X, y = make_data(n, p)
    result = blm.map_estimate(X, y, blm.Gaussian(cov=0.5, noise_var=2), intercept=intercept)
    assert_allclose(result.coef, coef_of(Ridge(4, fit_intercept=intercept).fit(X, y)), atol=1e-10)
    assert result.gap == 0
    assert len(result.names) == p + intercept


def test_orthogonal_design_with_zero_and_unpenalised_columns():
    X = np.array([[1.0, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])
    y = X @ [3, 2, 0]
    assert_allclose(lasso(X, y, 4 * 0.5, intercept=False).coef, [2.5, 1.5, 0])
    assert_allclose(LassoSolver(X, y).solve([0, 2, 2], tol=1e-12).slopes, [3, 1.5, 0])


@each_shape
def test_zero_constant_and_duplicate_columns_leave_the_fit_alone(n, p):
    X, y = make_data(n, p)
    weights = np.linspace(0.3, 2, n)
    expected = lasso(X, y, 2.0, weights=weights).coef
    padded = np.c_[X, -X[:, 0], np.zeros(n), np.full(n, 1e9 / 3)]
    coef = lasso(padded, y, 2.0, weights=weights).coef
    assert_array_equal(coef[-2:], 0)
    assert coef[1] * coef[-3] <= 0
    coef[1] -= coef[-3]
    assert_allclose(coef[:-3], expected, atol=1e-9)


@each_shape
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_and_offsets_do_not_matter(n, p, unit):
    X, y = make_data(n, p)
    X = np.round(X * 64) / 64  # so that the offset is added exactly
    expected = lasso(X, y, 2.0).coef[1:]
    assert_allclose(lasso(X * unit, y, 2.0 * unit).coef[1:] * unit, expected, atol=1e-9)
    assert_allclose(lasso(X, y * unit, 2.0 * unit).coef[1:] / unit, expected, atol=1e-9)
    assert_allclose(lasso(X + 1.7e9, y, 2.0).coef[1:], expected, atol=1e-9)


@each_shape
def test_huge_rate_or_constant_response_leaves_the_mean(n, p):
    X, y = make_data(n, p)
    result = blm.map_estimate(X, y, blm.Laplace(1e300, noise_var=1e300))
    assert_allclose(result.coef, np.r_[y.mean(), np.zeros(p)])
    assert result.gap == 0
    assert_allclose(lasso(X, np.full(n, 0.1), 1e-30).coef, np.r_[0.1, np.zeros(p)])


@pytest.mark.parametrize("penalty", [0, 1e-300, 1e-14])
def test_vanishing_rate_gives_least_squares(penalty):
    X, y = make_data(80, 10)
    assert_allclose(lasso(X, y, penalty).coef, np.linalg.lstsq(np.c_[np.ones(80), X], y)[0])


def test_rate_zero_on_collinear_columns_names_them():
    X, y = make_data(80, 3)
    with pytest.raises(blm.ImproperPosteriorError, match="x3"):
        lasso(np.c_[X, X[:, 0]], y, 0)


def test_statistics_that_underflowed_are_refused():
    X, y = make_data(80, 3)
    with pytest.raises(ValueError, match="underflow"):
        lasso(X, y * 1e-200, 1e-200)


def test_no_columns_or_no_rows():
    assert_allclose(lasso(np.empty((3, 0)), [1, 2, 6], 1.0).coef, [3])
    X, y = make_data(20, 2)
    for rows in (0, 3, 20):
        nothing = lasso(X[:rows], y[:rows], 1.0, weights=0, intercept=False)
        assert_array_equal(nothing.coef, [0, 0])
        with pytest.raises(blm.ImproperPosteriorError, match="at least one row"):
            lasso(X[:rows], y[:rows], 1.0, weights=0)


@each_shape
def test_missing_rows_are_refused_or_dropped(n, p):
    X, y = make_data(n, p)
    weights = np.ones(n)
    X[2, 1] = y[0] = weights[1] = np.nan
    with pytest.raises(ValueError, match="row 2, column 1"):
        lasso(X, y, 2.0)
    dropped = lasso(X, y, 2.0, weights=weights, missing="drop")
    assert_allclose(dropped.coef, lasso(X[3:], y[3:], 2.0).coef, atol=1e-10)
    X[2, 0] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        lasso(X, y, 2.0, missing="drop")


@each_shape
def test_awkward_arrays_give_the_same_fit_and_are_unchanged(n, p):
    X, y = make_data(n, p)
    X = np.round(8 * X)
    expected = lasso(X, y, 20.0).coef
    X.flags.writeable = y.flags.writeable = False
    for same in (X.astype("f4"), X.astype("i2"), X.astype(">f8"), np.asfortranarray(X)):
        assert_allclose(lasso(same[::-1], y[::-1], 20.0, workers=2).coef, expected, atol=1e-10)


@each_shape
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prior": None}, TypeError, "prior must be"),
        ({"prior": blm.Flat()}, TypeError, "blm.fit"),
        ({"prior": blm.Laplace}, TypeError, "instance"),
        ({"tol": 0}, ValueError, "tol must be positive"),
        ({"tol": np.nan}, ValueError, "tol must be positive"),
        ({"weights": -1}, ValueError, "weights must not be negative"),
        ({"counts": np.inf}, ValueError, "counts must be finite"),
        ({"weights": 1e200, "counts": 1e200}, ValueError, "overflow"),
        ({"y": [1.0]}, ValueError, "one value for each row"),
        ({"intercept": "no"}, TypeError, "intercept"),
        ({"workers": 0}, ValueError, "workers"),
    ],
)
def test_bad_arguments(n, p, options, error, message):
    X, y = make_data(n, p)
    with pytest.raises(error, match=message):
        blm.map_estimate(X, **{"y": y, "prior": blm.Laplace(1.0, noise_var=1), **options})


def test_a_miss_warns_with_a_gap_that_bounds_the_error(monkeypatch):
    X, y = make_data(100, 400)
    best = lasso(X, y, 0.5, intercept=False)
    monkeypatch.setattr("blm._solvers.lasso.MAX_PASSES", 2)
    monkeypatch.setattr("blm._solvers.lasso._STAGE_RATIO", np.inf)
    with pytest.warns(blm.ConvergenceWarning) as caught:
        early = lasso(X, y, 0.5, intercept=False)
    assert f"gap of {early.gap:.3g}" in str(caught[0].message)
    assert caught[0].filename == __file__

    residual = y - X @ early.coef
    point = residual * min(1, 0.5 / np.abs(X.T @ residual).max())
    primal, dual = objective(X, y, early.coef, 0.5), point @ y - point @ point / 2
    assert_allclose(early.gap, (primal - dual) / (y @ y))
    assert 0 < primal - objective(X, y, best.coef, 0.5) < early.gap * (y @ y)


DESIGNS = {
    "plain": lambda X, rng: X,
    "duplicated": lambda X, rng: np.c_[X, -X],
    "nearly duplicated": lambda X, rng: np.c_[X, X + 1e-7 * rng.standard_normal(X.shape)],
    "badly scaled": lambda X, rng: X * 10 ** rng.uniform(-8, 8, X.shape[1]),
    "low rank": lambda X, rng: X[:, :3] @ rng.standard_normal((min(3, X.shape[1]), 40)),
    "binary": lambda X, rng: (X > 2.5).astype(float),
    "one factor": lambda X, rng: X[:, :1] + 0.01 * X,
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("seed", range(12))
def test_solver_is_optimal_from_cold_and_warm_starts(design, seed):
    rng = np.random.default_rng(seed)
    X, y = make_data(rng.choice([1, 3, 20, 90]), rng.choice([1, 5, 40, 130]), seed)
    X = DESIGNS[design](X, rng)
    warm = LassoSolver(X, y)
    for l1 in np.linalg.norm(y) * np.array([3, 1, 0.1, 1e-2, 1e-4, 0.5, 1e-3]):
        for solver in (warm, LassoSolver(X, y)):
            slopes, gap = solver.solve(l1, tol=1e-11)
            assert gap <= 1e-11
            assert_optimal(X, y, slopes, l1)


@pytest.mark.parametrize("design", ["independent", "chained", "one factor", "twins", "low rank"])
@pytest.mark.parametrize("share", [0.05, 3e-3, 1e-6])
def test_many_candidates_are_swept_or_handed_to_newton(design, share, rng):
    Z = rng.standard_normal((500, 260))
    X = {
        "independent": Z,
        "chained": Z + np.roll(Z, 1, axis=1),
        "one factor": Z[:, :1] + 0.05 * Z,
        "twins": np.hstack([Z[:, :130]] * 2),
        "low rank": Z[:, :20] @ Z[:20],
    }[design]
    y = X @ rng.standard_normal(260) + rng.standard_normal(500)
    l1 = share * np.abs(X.T @ y).max()
    solver = LassoSolver(X, y)
    for penalty in (l1, l1 / 2):
        slopes, gap = solver.solve(penalty, tol=1e-11)
        assert gap <= 1e-11
        assert_optimal(X, y, slopes, penalty)

    rough, gap = LassoSolver(X, y).solve(l1 / 2, tol=1e-4)
    excess = objective(X, y, rough, l1 / 2) - objective(X, y, slopes, l1 / 2)
    assert excess / (y @ y) - 1e-14 <= gap <= 1e-4


@pytest.mark.parametrize("layout", ["C", "F", "frame", "F, a row dropped"])
def test_rows_are_not_overwritten(layout):
    X, y = make_data(30, 150)
    given = pd.DataFrame(X.copy("F")) if layout == "frame" else X.copy(layout[0])
    weights = np.r_[float("dropped" not in layout), np.full(29, 2.0)]
    coef = lasso(given, y, 3.0, weights=weights).coef
    assert_array_equal(given, X)
    peer = Lasso(3.0 / weights.sum(), tol=1e-13, max_iter=10**6).fit(X, y, weights)
    assert_allclose(coef, coef_of(peer), atol=1e-8)


def test_a_wide_support_that_fills_the_rank():
    X, y = make_data(150, 1200)
    l1 = 1e-6 * np.abs(X.T @ y).max()
    slopes, gap = LassoSolver(X, y).solve(l1, tol=1e-12)
    assert gap <= 1e-12
    assert np.count_nonzero(slopes) == 150
    assert_optimal(X, y, slopes, l1)


@each_shape
def test_solver_takes_a_penalty_for_each_column(n, p):
    X, y = make_data(n, p)
    solver = LassoSolver(X, y)
    rng = np.random.default_rng(2)
    for _ in range(20):
        l1 = rng.choice([0, 0.5, 5, 50, np.inf], p)
        l2 = rng.choice([0, 0, 1e-20, 1, 100], p)
        slopes, gap = solver.solve(l1, l2, tol=1e-12)
        assert gap <= 1e-12
        assert_optimal(X, y, slopes, l1, l2)


@each_shape
def test_solver_matches_the_elastic_net_along_a_path(n, p):
    X, y = make_data(n, p)
    solver = LassoSolver(X, y)
    for alpha in np.geomspace(10, 0.05, 8):
        peer = ElasticNet(alpha, l1_ratio=0.3, fit_intercept=False, tol=1e-13, max_iter=10**6)
        slopes, _ = solver.solve(n * alpha * 0.3, n * alpha * 0.7, tol=1e-12)
        assert_allclose(slopes, peer.fit(X, y).coef_, atol=1e-8)


def test_screening_misses_no_column_along_a_wide_path():
    X, y = make_data(80, 3000)
    solver = LassoSolver(X, y)
    for l1 in np.abs(X.T @ y).max() * np.geomspace(1, 1e-4, 100):
        assert_optimal(X, y, solver.solve(l1, tol=1e-12).slopes, l1)


def test_solver_can_be_interrupted_and_then_resumed(monkeypatch):
    X, y = make_data(60, 40)
    solver = LassoSolver(X, y)
    monkeypatch.setattr("blm._solvers.lasso.MAX_PASSES", 10**12)
    interrupt = threading.Timer(0.05, _thread.interrupt_main)

    def solve_for_ever():
        interrupt.start()
        solver.solve(1.0, tol=-1)

    with pytest.raises(KeyboardInterrupt):
        solve_for_ever()
    assert_optimal(X, y, solver.solve(2.0, tol=1e-12).slopes, 2.0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_predict_does_not_copy_the_rows(dtype):
    X = np.random.default_rng(0).standard_normal((50_000, 40)).astype(dtype)
    estimate = blm.map_estimate(X[:100], X[:100, 0] + 1, blm.Laplace(1.0, noise_var=1.0))
    tracemalloc.start()
    try:
        fitted = estimate.predict(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    np.testing.assert_allclose(fitted, estimate.coef[0] + X @ estimate.coef[1:], atol=1e-12)
