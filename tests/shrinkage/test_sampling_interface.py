"""What `blm.sample` takes, and how its result reads."""

import pickle
import signal

import arviz
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy import signal as filters

import blm
from blm._solvers.convergence import convergence
from blm._solvers.gibbs import chains

PRIOR = blm.BayesianLasso()
X, y = oracle.make_data(40, 4)


@pytest.fixture(scope="module")
def post():
    return blm.sample(X, y, PRIOR, rng=0)


def test_draws_depend_on_the_seed_alone(post, monkeypatch):
    monkeypatch.setattr(chains, "_STINT", 1e5)
    for workers in (1, 3):
        again = blm.sample(X, y, PRIOR, rng=np.random.default_rng(0), workers=workers)
        assert_array_equal(again.draws.coef, post.draws.coef)
    assert (blm.sample(X, y, PRIOR, rng=1).draws.coef != post.draws.coef).all()
    assert (post.draws.coef[0] != post.draws.coef[1]).all()


def test_frames_statistics_sparse_and_missing_rows_give_the_same_draws(post):
    frame = pd.DataFrame(np.c_[X, y], columns=[*"abcd", "y"])
    frame.loc[40] = np.nan
    named = blm.sample(frame, "y", PRIOR, missing="drop", rng=0)
    summarized = blm.sample(blm.SufficientStats.from_data(X, y), PRIOR, rng=0)
    for other in (named, summarized, blm.sample(scipy.sparse.csr_array(X), y, PRIOR, rng=0)):
        assert_allclose((other.coef.mean - post.coef.mean) / post.coef.std, 0, atol=0.08)
    assert_array_equal(summarized.draws.coef, post.draws.coef)
    assert list(named.to_pandas().index) == ["Intercept", *"abcd"]
    assert list(named.to_pandas()) == ["mean", "std", "lower", "upper"]
    assert "1 dropped" in str(named.summary())
    assert_allclose(named.predict(frame[[*"dcba"]][:3]).std, named.predict(X[:3]).std)


def test_results_are_those_of_the_draws(post):
    coef, noise_var = post.draws.coef.reshape(-1, 5), post.draws.noise_var.ravel()
    assert_allclose(post.coef.mean, coef.mean(axis=0))
    assert_allclose(post.coef.cov, np.cov(coef.T, ddof=0))
    assert_allclose(post.coef.quantile([[0], [0.3], [1]]), np.quantile(coef, [0, 0.3, 1], axis=0))
    assert_allclose(post.noise_var.interval(0.5), np.quantile(noise_var, [0.25, 0.75]))
    assert_allclose(post.contrast([0, 1, -1, 0, 0]).std, (coef[:, 1] - coef[:, 2]).std())
    assert post.prior == blm.BayesianLasso(post.hyper.quantile(0.5))
    picked = post.sample((2, 3), rng=0)
    assert picked.coef.shape == (2, 3, 5)
    assert_array_equal(coef[noise_var == picked.noise_var[1, 2]], picked.coef[1, 2:])

    weights = np.array([1.0, 4.0, 0.5])
    new, means = post.predict(X[:3], weights=weights), coef[:, :1] + coef[:, 1:] @ X[:3].T
    parts = stats.norm(means, np.sqrt(noise_var[:, None] / weights))
    assert_allclose(new.cdf(y[:3]), parts.cdf(y[:3]).mean(axis=0))
    assert_allclose(new.logpdf(y[:3]), np.log(parts.pdf(y[:3]).mean(axis=0)))
    assert_allclose(new.cdf(new.quantile([1e-9, 0.5, 0.99])), [1e-9, 0.5, 0.99])
    assert_array_equal(new.quantile([[0], [1]]), [[-np.inf] * 3, [np.inf] * 3])
    assert_allclose(new.mean_var, means.var(axis=0))
    assert_allclose(new.noise_var, noise_var.mean() / weights)
    assert_allclose(np.diag(new.cov), new.var)
    assert_allclose(new.sample(20_000, rng=0).std(axis=0), new.std, rtol=0.03)
    assert_allclose(post.predict(scipy.sparse.csr_array(X[:3]), weights=weights).std, new.std)


def test_the_density_estimate_integrates_to_the_cdf(post):
    grid = np.linspace(*post.noise_var.interval(0.9), 60)
    assert_allclose(integrate.simpson(np.exp(post.noise_var.logpdf(grid)), x=grid), 0.9, atol=0.01)


def test_odd_rows(post):
    one = post.predict(X[0])
    assert all(np.isscalar(v) for v in (one.mean, one.std, one.cov, *one.interval(), one.cdf(0)))
    new = post.predict([[np.nan, 0, 0, 0], X[0]])
    for result in (new.mean, new.std, new.cdf(0), new.logpdf(0), *new.interval()):
        assert_array_equal(np.isnan(result), [True, False])
    assert post.predict(X[:0]).interval()[0].shape == (0,)
    with pytest.raises(ValueError, match="inf"):
        post.predict([[np.inf, 0, 0, 0]])
    rows = np.ones((5000, 4))
    new = post.predict(rows)
    rows[0] = 2
    with pytest.raises(ValueError, match="changed after predict"):
        new.interval()


def test_pickle_keeps_the_draws_and_save_refuses(post, tmp_path):
    again = pickle.loads(pickle.dumps(post))
    assert_array_equal(again.draws.coef, post.draws.coef)
    assert str(again.summary()) == str(post.summary())
    assert not again.draws.coef.flags.writeable
    assert_array_equal(pickle.loads(pickle.dumps(post.predict(X))).std, post.predict(X).std)
    with pytest.raises(TypeError, match="pickle"):
        blm.save(post, tmp_path / "post.npz")
    assert not list(tmp_path.iterdir())


def test_what_draws_cannot_do(post):
    with pytest.raises(ValueError, match="not available from draws"):
        _ = post.log_evidence
    with pytest.raises(TypeError, match="stream"):
        post.stream()
    with pytest.raises(TypeError, match=r"blm\.sample"):
        post.update(X, y)


@pytest.mark.parametrize("prior", [PRIOR, blm.Horseshoe(), blm.Laplace(1, noise_var=1)], ids=repr)
def test_fit_points_to_sample(prior):
    with pytest.raises(TypeError, match=r"blm\.sample"):
        blm.fit(X, y, prior)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prior": None}, TypeError, "prior must be"),
        ({"prior": blm.Ridge()}, TypeError, r"blm\.fit"),
        ({"prior": blm.Horseshoe}, TypeError, "instance"),
        ({"draws": 3}, ValueError, "draws must be at least 4"),
        ({"draws": 10**13}, MemoryError, "lower draws"),
        ({"chains": 0}, ValueError, "chains"),
        ({"thin": 1.5}, TypeError, "thin"),
        ({"warmup": -1}, ValueError, "warmup"),
        ({"progress": "yes"}, TypeError, "progress"),
        ({"y": np.c_[y, y]}, ValueError, "sample needs one model"),
        ({"y": np.r_[np.nan, y[1:]]}, ValueError, "row 0"),
        ({"X": X[:1], "y": y[:1]}, blm.ImproperPosteriorError, "too few rows"),
        (
            {"X": X[:, [0, 0]], "prior": blm.Laplace(0, noise_var=1)},
            blm.ImproperPosteriorError,
            "collinear",
        ),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        blm.sample(**{"X": X, "y": y, "prior": PRIOR, **options})


@pytest.mark.parametrize("shape", [(4, 500), (3, 101), (2, 9), (2, 4)])
def test_diagnostics_match_arviz(shape, rng):
    noise = rng.standard_normal(shape)
    table = [filters.lfilter([1], [1, -memory], noise) for memory in (-0.8, 0, 0.7, 0.999)]
    rows = np.arange(shape[0])[:, None]
    table += [noise + rows, noise * (1 + rows), noise.round(), rng.standard_cauchy(shape)]
    rhat, ess = convergence(np.array(table))
    assert_allclose(rhat, [arviz.rhat(draws) for draws in table], rtol=1e-9)
    assert_allclose(ess, [arviz.ess(draws) for draws in table], rtol=1e-9)


def test_to_arviz(post):
    data = post.to_arviz()
    assert set(data.posterior.data_vars) == {"coef", "noise_var", "hyper"}
    assert list(data.posterior["term"].values) == post.names
    assert_allclose(arviz.rhat(data)["coef"], post.rhat)
    assert_allclose(arviz.ess(data)["coef"], post.ess)


def test_short_chains_warn():
    with pytest.warns(blm.ConvergenceWarning, match=r"R-hat reaches \d\.\d+ for") as caught:
        blm.sample(X, y, PRIOR, draws=20, rng=0)
    assert caught[0].filename == __file__


def test_progress(capsys):
    blm.sample(X, y, PRIOR, rng=0)
    assert capsys.readouterr().err == ""
    blm.sample(X, y, PRIOR, rng=0, progress=True)
    assert "/3000" in capsys.readouterr().err


def test_an_interrupt_stops_the_chains():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            blm.sample(X, y, PRIOR, warmup=10**12)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
