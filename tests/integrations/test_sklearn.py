"""The estimators keep scikit-learn's contract, and agree with its own and with `blm.fit`."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import blm
from blm.sklearn import BayesianRegressor, Lasso, LassoCV

KINDS = [BayesianRegressor, Lasso, LassoCV]
TIGHT = {"tol": 1e-13, "max_iter": 10**6}


def problem(n=60, p=4):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 3, p) + 1
    return X, 2 + X[:, 0] - 2 * X[:, 1] + rng.standard_normal(n), rng.uniform(0.5, 3, n)


@parametrize_with_checks([BayesianRegressor(), BayesianRegressor(blm.Ridge(1)), Lasso(), LassoCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_column_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("intercept", [True, False])
def test_fixed_ridge_is_the_peers(intercept):
    X, y, counts = problem()
    Y = np.c_[y, X[:, 2] - y]
    ours = BayesianRegressor(blm.Ridge(3, standardize=False), intercept).fit(X, Y, counts)
    peer = linear_model.Ridge(3, fit_intercept=intercept).fit(X, Y, counts)
    assert_allclose(ours.coef_, peer.coef_)
    assert_allclose(ours.intercept_, peer.intercept_)
    assert_allclose(ours.predict(X), peer.predict(X))


@pytest.mark.parametrize("shape", [(60,), (60, 1)])
def test_std_is_that_of_a_new_response(shape):
    X, y, counts = problem()
    mean, std = BayesianRegressor().fit(X, y.reshape(shape), counts).predict(X, return_std=True)
    expected = blm.fit(X, y, blm.Ridge(), counts=counts).predict(X)
    assert_allclose(mean, expected.mean.reshape(shape))
    assert_allclose(std, expected.std.reshape(shape))


@pytest.mark.parametrize("prior", [None, blm.Flat(), blm.GPrior()])
@pytest.mark.parametrize("responses", [(), (2,)])
@pytest.mark.filterwarnings("error")
def test_partial_fit_keeps_rows_too_few_for_a_posterior(prior, responses):
    X, y, counts = problem(20)
    y = np.c_[y, X[:, 2] - y] if responses else y
    model = BayesianRegressor(prior).partial_fit(X[:1], y[:1])
    assert not hasattr(model, "posterior_")
    with pytest.raises(NotFittedError, match="needs more rows") as raised:
        model.predict(X)
    assert isinstance(raised.value, blm.ImproperPosteriorError)
    model, counts[0] = pickle.loads(pickle.dumps(model)), 1
    for i in range(1, 20):
        model.partial_fit(X[i : i + 1], y[i : i + 1], counts[i : i + 1])
    whole = BayesianRegressor(prior).fit(X, y, counts)
    assert_allclose(model.predict(X, return_std=True), whole.predict(X, return_std=True))


@pytest.mark.parametrize("responses", [(), (1,)])
def test_fit_raises_without_a_posterior(responses):
    X, y, _ = problem(3)
    with pytest.raises(blm.ImproperPosteriorError):
        BayesianRegressor(blm.Flat()).fit(X, y.reshape(3, *responses))


@pytest.mark.parametrize("prior", [blm.Ridge(), blm.GPrior("hyper-g")])
@pytest.mark.parametrize("verb", ["fit", "partial_fit"])
@pytest.mark.parametrize(("unit", "count"), [(1e100, 1), (1e-100, 1), (1, 1e20)])
def test_magnitudes_are_refused_as_fit_refuses_them(prior, verb, unit, count):
    X, y, counts = problem()
    X, y, counts, model = X / unit, y * unit, counts * count, BayesianRegressor(prior)
    with pytest.raises(ValueError, match=r"overflow|underflow") as expected:
        blm.fit(X, y, prior, counts=counts)
    with pytest.raises(ValueError, match=r"overflow|underflow") as found:
        getattr(model, verb)(X, y, counts)
    assert str(found.value) == str(expected.value)
    assert vars(model) == vars(BayesianRegressor(prior))


def test_weights_that_sum_to_one_are_told_to_count_rows():
    X, y, _ = problem(20)
    weights, message = np.full(20, 0.05), r"for 1 coefficient .* sample_weight .* sums to 1;"
    with pytest.raises(blm.ImproperPosteriorError, match=message):
        BayesianRegressor().fit(X, y, weights)
    with pytest.raises(NotFittedError, match=message):
        BayesianRegressor().partial_fit(X, y, weights).predict(X)
    advised = BayesianRegressor().fit(X, y, weights / weights.mean())
    assert_allclose(advised.coef_, BayesianRegressor().fit(X, y).coef_)


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_fit_changes_nothing(kind):
    X, y, counts = problem()
    model = kind().fit(X, y)
    before, bad = model.predict(X), X[:, :2].copy()
    bad[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"row 7, column 1; drop or impute"):
        model.fit(bad, y)
    with pytest.raises(ValueError, match="sample_weight must not be negative"):
        model.fit(X, y, -counts)
    assert_allclose(model.predict(X), before, rtol=0)


def test_arguments_of_the_prior_are_parameters():
    model = BayesianRegressor()
    assert model.get_params()["prior__tune"] == "integrate"
    assert model.set_params(**model.get_params()).prior is None
    assert clone(model).set_params(prior__penalty=2).prior == blm.Ridge(2)
    assert model.set_params(prior__g=5, prior=blm.GPrior(nu=1)).prior == blm.GPrior(5, nu=1)
    with pytest.raises(ValueError, match=r"'prior__penalty'.*GPrior"):
        model.set_params(fit_intercept=False, prior__penalty=1)
    assert model.fit_intercept


def test_grid_search_over_a_pipeline_scores_as_the_peer_does():
    X, y, _ = problem()
    ours = make_pipeline(StandardScaler(), BayesianRegressor())
    peer = make_pipeline(StandardScaler(), linear_model.Ridge())
    penalties = [0.1, 10, 1000]
    ours = GridSearchCV(ours, {"bayesianregressor__prior__penalty": penalties}).fit(X, y)
    peer = GridSearchCV(peer, {"ridge__alpha": penalties}).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(kind, frame):
    X, y, _ = problem()
    table = frame(dict(zip("abcd", X.T, strict=True)))
    model = kind().fit(table, pd.Series(y, index=range(100, 160)))
    if hasattr(linear_model.Ridge().fit(table, y), "feature_names_in_"):  # not 1.6 with Polars 2
        assert list(model.feature_names_in_) == list("abcd")
    assert_allclose(model.predict(table), kind().fit(X, y).predict(X))
    if kind is BayesianRegressor:
        assert model.posterior_.names == ["Intercept", *"abcd"]


@pytest.mark.parametrize("shape", [(60, 4), (20, 50)])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_lasso_is_the_peers(shape, container, intercept):
    X, y, counts = problem(*shape)
    Y = np.c_[y, X[:, 2] - y]
    ours = Lasso(0.2, fit_intercept=intercept, tol=1e-13).fit(container(X), Y, counts)
    peer = linear_model.Lasso(0.2, fit_intercept=intercept, **TIGHT).fit(X, Y, counts)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-8)
    assert_allclose(ours.predict(container(X)), peer.predict(X), atol=1e-8)


@pytest.mark.parametrize("shape", [(61, 4), (21, 30)])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.coo_array, pd.DataFrame])
@pytest.mark.parametrize(
    "cv",
    [
        None,
        KFold(3, shuffle=True, random_state=0),
        TimeSeriesSplit(2),
        ShuffleSplit(3, random_state=0),
    ],
)
def test_lasso_cv_is_the_peers(shape, container, cv):
    X, y, counts = problem(*shape)
    size = "alphas" if linear_model.LassoCV().alphas else "n_alphas"  # as 1.6 names it
    grid = {size: 12, "eps": 0.02, "cv": cv}
    ours = LassoCV(tol=1e-13, **grid).fit(container(X), y, counts)
    peer = linear_model.LassoCV(**grid, **TIGHT).fit(X, y, counts)
    assert_allclose(ours.alphas_, peer.alphas_)
    assert_allclose(ours.mse_path_, peer.mse_path_, rtol=1e-6)
    assert_allclose(ours.alpha_, peer.alpha_)
    assert_allclose(ours.predict(X), peer.predict(X), atol=1e-7)


@pytest.mark.parametrize("kind", [BayesianRegressor, Lasso])
@pytest.mark.parametrize(
    "container", [np.asarray, np.float32, lambda X: pd.DataFrame(X).add_prefix("x")]
)
def test_rows_are_not_copied(kind, container):
    X, y, _ = problem(40_000, 50)
    rows = container(X)
    kind().fit(rows[:100], y[:100]).predict(rows[:100])  # imports allocate too
    tracemalloc.start()
    kind().fit(rows, y).predict(rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, pl.DataFrame])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_predict_refuses_a_bad_value_even_under_a_zero_slope(container, bad):
    X, y, _ = problem()
    model = Lasso(1e3).fit(container(X), y)
    X[5, 3] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        model.predict(container(X))


@pytest.mark.parametrize(
    "hold",
    [
        lambda X: pd.DataFrame(X).convert_dtypes(),
        pl.DataFrame,
        scipy.sparse.lil_array,
        scipy.sparse.dok_array,
    ],
    ids=["nullable", "polars", "lil", "dok"],
)
def test_predict_locates_a_missing_value_however_it_is_held(rng, hold):
    X, y = rng.standard_normal((30, 2)), rng.standard_normal(30)
    model = blm.sklearn.BayesianRegressor().fit(hold(X), y)
    X[7, 1] = np.nan
    for options in ({}, {"return_std": True}):
        with pytest.raises(ValueError, match=r"missing value .* at row 7, column .*1.*; drop or"):
            model.predict(hold(X), **options)


def objective(model, X, y, counts):
    squares = np.average((y - model.predict(X)) ** 2, weights=counts)
    return squares / 2 + model.alpha * np.abs(model.coef_).sum()


@pytest.mark.parametrize("shape", [(60, 12), (20, 50), (400, 350)])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.filterwarnings("error")
def test_positive_lasso_is_the_peers(shape, container, intercept):
    X, y, counts = problem(*shape)
    options = {"alpha": 0.03, "fit_intercept": intercept, "positive": True}
    ours = Lasso(tol=1e-13, **options).fit(container(X), y, counts)
    peer = linear_model.Lasso(**options, **TIGHT).fit(X, y, counts)
    assert ours.coef_.min() == 0
    assert_allclose(ours.coef_, peer.coef_, atol=1e-7)
    assert_allclose(ours.sparse_coef_.toarray(), peer.sparse_coef_.toarray(), atol=1e-7)


@pytest.mark.filterwarnings("error")
def test_positive_without_a_penalty_is_nonnegative_least_squares():
    X, y, _ = problem(60, 25)
    ours = Lasso(0, fit_intercept=False, positive=True).fit(X, y)
    assert_allclose(ours.coef_, scipy.optimize.nnls(X, y)[0], atol=1e-9)


def test_positive_grid_starts_where_a_slope_first_rises():
    X, y, _ = problem()
    ours = LassoCV(n_alphas=9, positive=True, tol=1e-13).fit(X, y)
    assert_allclose(ours.alphas_[0], ((y - y.mean()) @ X).max() / len(y))
    peer = linear_model.LassoCV(alphas=ours.alphas_, positive=True, **TIGHT).fit(X, y)
    assert ours.mse_path_.shape == (9, 5)
    assert_allclose(ours.mse_path_, peer.mse_path_, rtol=1e-6)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-8)


@pytest.mark.parametrize("positive", [False, True])
def test_max_iter_warns_and_dual_gap_bounds_the_excess(positive):
    X, y, counts = problem(80, 200)
    with pytest.warns(ConvergenceWarning, match="raise max_iter") as caught:
        rough = Lasso(0.01, max_iter=1, positive=positive).fit(X, y, counts)
    assert issubclass(caught[0].category, blm.ConvergenceWarning)
    best = Lasso(0.01, positive=positive).fit(X, y, counts)
    assert rough.n_iter_ == 1 < best.n_iter_ < best.max_iter
    assert 0 < objective(rough, X, y, counts) - objective(best, X, y, counts) <= rough.dual_gap_
    assert_allclose(rough.dual_gap_, rough.gap_ * np.cov(y, aweights=counts, ddof=0))


@pytest.mark.parametrize("kind", [Lasso, LassoCV])
def test_lassos_take_all_the_peers_parameters(kind):
    X, y, _ = problem()
    peer = getattr(linear_model, kind.__name__)(selection="random", random_state=0, **TIGHT)
    given = {k: v for k, v in peer.get_params().items() if v not in ("warn", "deprecated")}
    ours, peer = kind(**given).fit(X, y), peer.fit(X, y)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-8)
    assert isinstance(ours.n_iter_, int)
    assert isinstance(ours.dual_gap_, float)


def test_each_response_has_its_own_gap_and_passes():
    X, y, _ = problem()
    model = Lasso(0.1).fit(X, np.c_[y, -y, X[:, 2]])
    assert model.dual_gap_.shape == np.shape(model.n_iter_) == (3,)


@pytest.mark.parametrize("kind", [Lasso, LassoCV])
@pytest.mark.parametrize("bad", [{"max_iter": 0}, {"positive": "no"}, {"selection": "best"}])
def test_bad_options_of_the_solver_are_named(kind, bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        kind(**bad).fit(*problem())


def test_a_pickle_that_lacks_a_parameter_gets_its_default():
    model = Lasso(0.3)
    del model.max_iter
    assert pickle.loads(pickle.dumps(model)).get_params() == Lasso(0.3).get_params()


@pytest.mark.parametrize("shape", [(60, 4), (20, 30)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "prior", [blm.Ridge(3), blm.Ridge(standardize=False, tune="evidence"), blm.ARD()], ids=repr
)
def test_precisions_give_the_covariance_and_the_mean(shape, intercept, prior):
    X, y, counts = problem(*shape)
    if shape[0] < shape[1]:  # where a tuned prior would discount the copies of a row
        counts = np.ones(len(y))
    model = BayesianRegressor(prior, intercept).fit(X, y, counts)
    assert np.shape(model.lambda_) == (shape[1:] if getattr(prior, "standardize", True) else ())
    precisions = np.broadcast_to(model.lambda_, shape[1])
    kept = np.isfinite(precisions)
    centred = (X - intercept * np.average(X, axis=0, weights=counts))[:, kept]
    weighted = model.alpha_ * counts * centred.T
    sigma = np.linalg.inv(np.diag(precisions[kept]) + weighted @ centred)
    assert_allclose(model.sigma_, sigma, atol=1e-11)
    assert_allclose(model.coef_[kept], sigma @ weighted @ y)
    assert not model.coef_[~kept].any()


def test_precisions_approach_the_peers_with_many_rows():
    X, y, _ = problem(2000)
    ours = BayesianRegressor(blm.Ridge(standardize=False, tune="evidence")).fit(X, y)
    peer = linear_model.BayesianRidge().fit(X, y)
    for name in ("alpha_", "lambda_", "sigma_"):  # they differ by 3 degrees of freedom in 2000
        assert_allclose(getattr(ours, name), getattr(peer, name), rtol=2e-3, strict=True)


@pytest.mark.parametrize("prior", [None, blm.Ridge(2, standardize=False), blm.Flat(), blm.ARD()])
def test_each_response_has_its_own_precisions(prior):
    X, y, _ = problem()
    both = BayesianRegressor(prior).fit(X, np.c_[X[:, 2] - y, y])
    alone = BayesianRegressor(prior).fit(X, y)
    kept = alone.coef_ != 0
    assert both.sigma_.shape == (2, 4, 4)
    assert_allclose(both.sigma_[1][kept][:, kept], alone.sigma_, rtol=1e-6)
    assert_allclose(both.alpha_[1], alone.alpha_, rtol=1e-6)
    assert_allclose(both.lambda_[1], alone.lambda_, rtol=1e-6, strict=True)


def test_attributes_without_a_meaning_are_absent():
    X, y, _ = problem()
    assert not any(hasattr(BayesianRegressor(), name) for name in ("alpha_", "lambda_", "sigma_"))
    with pytest.raises(AttributeError, match="GPrior"):
        _ = BayesianRegressor(blm.GPrior()).fit(X, y).lambda_
    assert BayesianRegressor(blm.ARD(np.full(4, np.inf))).fit(X, y).sigma_.shape == (0, 0)
