"""Model averaging, against a fit of each model and against published results."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import blm

G_OPTIONS = [7.0, "n", "eb", "hyper-g", "hyper-g/n", "zellner-siow"]


def discount(size, free, rows):
    """The manual's factor for a model with ``size`` of the ``free`` columns."""
    if size > max(rows / 2, rows - 3):
        return 0
    return (1 - size / rows) ** (3 * np.clip(2 * free / rows - 1, 0, 1))


class Brute:
    """The average by `blm.fit` on each subset in turn, under a uniform prior and its discounts."""

    def __init__(self, X, y, prior, keep=(), **options):
        p, self.lead = X.shape[1], int(options.get("intercept", True))
        self.masks, self.fits, discounts = [], [], []
        rows = len(y) * options.get("counts", 1) - self.lead - len(keep)
        for mask in map(np.array, itertools.product([False, True], repeat=p)):
            try:
                share = discount(mask.sum() - len(keep), p - len(keep), rows)
                if mask[list(keep)].all() and share:
                    self.fits.append(blm.fit(X[:, mask], y, prior, **options))
                    self.masks.append(mask)
                    discounts.append(share)
            except blm.ImproperPosteriorError:
                pass
        self.logs = np.array([fit.log_evidence for fit in self.fits])
        self.weights = special.softmax(self.logs + np.log(discounts))
        self.inclusion = self.weights @ self.masks

    def parts(self, L):
        covered = [np.r_[np.ones(self.lead, bool), mask] for mask in self.masks]
        return [fit.contrast(L[:, used]) for fit, used in zip(self.fits, covered, strict=True)]

    def moments(self, L):
        parts = self.parts(L)
        means = np.array([part.mean for part in parts])
        offsets = means - self.weights @ means
        cov = np.tensordot(self.weights, [part.cov for part in parts], 1)
        return self.weights @ means, cov + offsets.T * self.weights @ offsets


def correlated(n, p, seed=0, noise=2.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + rng.normal(size=p)
    return X, 1 + X[:, :3] @ [1.0, -0.7, 0.4][:p] + noise * rng.normal(size=n)


@pytest.mark.parametrize("g", G_OPTIONS)
@pytest.mark.parametrize(("p", "keep"), [(1, ()), (3, ()), (6, (4,))])
def test_enumeration_matches_a_fit_of_each_model(g, p, keep, intercept, rng):
    (X, y), prior = correlated(20, p), blm.GPrior(g, nu=1, s=2)
    options = {"intercept": intercept, "weights": rng.uniform(0.5, 2, 20), "counts": 1.5}
    average = blm.average_models(X, y, prior, model_prior="uniform", keep=keep, **options)
    brute = Brute(X, y, prior, keep, **options)
    assert average.method == "enumeration"
    assert_allclose(average.inclusion, brute.inclusion, rtol=1e-8)
    assert_allclose(average.log_evidence, special.logsumexp(brute.logs, b=1 / len(brute.logs)))
    assert_allclose(
        [m.probability for m in average.top(99)], np.sort(brute.weights)[::-1], rtol=1e-7
    )

    mean, cov = brute.moments(np.eye(p + intercept))
    assert_allclose(average.coef.mean, mean, rtol=1e-8, atol=1e-12)
    assert_allclose(average.coef.cov, cov, rtol=1e-7, atol=1e-12)
    noise = brute.weights @ [fit.noise_var.mean for fit in brute.fits]
    assert_allclose(average.noise_var.mean, noise, rtol=1e-8)

    predictive = average.predict(X[:2])
    parts = [fit.predict(X[:2, mask]) for fit, mask in zip(brute.fits, brute.masks, strict=True)]
    upper = predictive.quantile(0.975)
    assert_allclose(brute.weights @ [part.cdf(upper) for part in parts], 0.975, rtol=1e-7)
    L = np.c_[np.ones((2, int(intercept))), X[:2]]
    assert_allclose(predictive.var, np.diag(brute.moments(L)[1]) + noise, rtol=1e-7)


@pytest.mark.parametrize("g", ["n", "eb", "hyper-g", "zellner-siow"])
def test_sweep_of_many_models(g):
    (X, y), prior = correlated(30, 10, noise=0.7), blm.GPrior(g)
    average, brute = blm.average_models(X, y, prior, model_prior=0.5), Brute(X, y, prior)
    assert_allclose(average.inclusion, brute.inclusion, rtol=1e-8)
    mean, cov = brute.moments(np.eye(11))
    assert_allclose(average.coef.mean, mean, rtol=1e-7)
    assert_allclose(average.coef.std, np.sqrt(np.diag(cov)), rtol=1e-7)
    assert sum(model.probability for model in average.top(2000)) == pytest.approx(1)

    # An interval's end may lie at the point mass, so the probability is bracketed.
    parts, upper = brute.parts(np.eye(11)), average.coef.quantile(0.975)
    assert (brute.weights @ [part.cdf(upper - 1e-9) for part in parts] < 0.977).all()
    assert (brute.weights @ [part.cdf(upper) for part in parts] > 0.973).all()
    draws = average.sample(20_000, rng=0).coef
    if g != "eb":  # where a model's g is 0, its columns are in it with slopes of zero
        assert_allclose((draws[:, 1:] != 0).mean(axis=0), brute.inclusion, atol=0.02)
    assert_allclose(draws.std(axis=0), average.coef.std, rtol=0.07)


def test_results_do_not_depend_on_workers_or_on_the_order_of_columns():
    X, y = correlated(60, 19)
    one, two = (blm.average_models(X, y, workers=workers) for workers in (1, 2))
    assert np.array_equal(one.coef.cov, two.coef.cov)
    assert np.array_equal(one.coef.interval(), two.coef.interval())
    flipped = blm.average_models(X[:, ::-1] * 1e6 + 1e8, y)
    assert_allclose(flipped.inclusion[::-1], one.inclusion, rtol=1e-9)
    # The sample behind the intervals agrees with the exact moments.
    assert_allclose(
        one.predict(X[:5], noise=False).sample(20_000, rng=0).std(axis=0),
        one.predict(X[:5], noise=False).std,
        rtol=0.04,
    )
    assert_allclose(one.coef.cdf(0)[1:] - one.coef.cdf(-1e-300)[1:], 1 - one.inclusion, atol=0.02)


def test_hald(reference_data):
    published = json.loads((reference_data / "published.json").read_text())["hald"]
    frame = pd.read_csv(reference_data / "hald.csv")
    average = blm.average_models(frame[published["variables"]], frame["Y"], blm.GPrior(13))
    assert_allclose(average.inclusion, published["pip"], atol=5e-7)
    assert_allclose(average.coef.mean[1:], published["bma_mean"], atol=5e-4)
    assert_allclose(average.predict(frame).mean, published["bma_fitted"], atol=1e-5)
    assert [model.names for model in average.top(5)] == published["top_models"]
    factors = [model.log_bayes_factor for model in average.top(5)]
    assert_allclose(factors, published["top_log_bf_vs_null"], atol=5e-6)


@pytest.mark.parametrize("g", ["hyper-g", "zellner-siow"])
def test_us_crime(reference_data, g):
    results = json.loads((reference_data / "published.json").read_text())
    published = results[f"uscrime_{g.replace('-', '_')}"]
    frame = pd.read_csv(reference_data / "uscrime.csv")
    X = np.log(frame[published["variables"]].drop(columns="So")).assign(So=frame["So"])
    arguments = X[published["variables"]], frame["y"], blm.GPrior(g)
    exact = blm.average_models(*arguments, model_prior="uniform")
    assert_allclose(exact.inclusion, published["pip"], atol=1e-7)

    chain = blm.average_models(*arguments, model_prior="uniform", method="mcmc", rng=0)
    assert chain.method == "mcmc"
    assert (np.abs(chain.inclusion - exact.inclusion) < 4 * chain.inclusion_error).all()
    assert chain.inclusion_error.max() < 0.01
    assert_allclose(chain.coef.mean / exact.coef.std, exact.coef.mean / exact.coef.std, atol=0.04)
    assert_allclose(chain.coef.std, exact.coef.std, rtol=0.04)
    assert chain.top(1)[0].names == exact.top(1)[0].names
    assert chain.top(1)[0].probability == pytest.approx(exact.top(1)[0].probability, rel=0.05)


def awkward(kind):
    X, y = correlated(25, 6)
    if kind == "duplicate":
        X[:, 3] = X[:, 0]
    elif kind == "constant":
        X[:, 3], X[:, 4] = 0.1, 0
    elif kind == "times":
        X[:, 3] = 1.7e9 + 1e7 * X[:, 3]
        X[:, 4] = X[:, 3] + X[:, 0]
    elif kind == "near":
        X[:, 3] = X[:, 0] + 1e-8 * X[:, 3]
    elif kind == "close fit":
        y = X[:, :2] @ [1, 2] + 1e-6 * y
    elif kind == "few rows":
        X, y = X[:5], y[:5]
    return X, y


@pytest.mark.parametrize(
    "kind", ["duplicate", "constant", "times", "near", "close fit", "few rows"]
)
@pytest.mark.parametrize("g", ["n", "hyper-g"])
def test_collinear_subsets_spoil_no_others(kind, g):
    (X, y), prior = awkward(kind), blm.GPrior(g)
    average, brute = blm.average_models(X, y, prior, model_prior="uniform"), Brute(X, y, prior)
    assert len(average.top(64)) == len(brute.fits)
    assert_allclose(average.inclusion, brute.inclusion, rtol=1e-5)
    for L, actual in [
        (np.eye(7), average.coef),
        (np.c_[np.ones(3), X[:3]], average.predict(X[:3], noise=False)),
    ]:
        mean, cov = brute.moments(L)
        assert_allclose(actual.std, np.sqrt(np.diag(cov)), rtol=1e-4)
        assert (np.abs(actual.mean - mean) <= 1e-5 * actual.std).all()
    chain = blm.average_models(
        X, y, prior, model_prior="uniform", method="mcmc", steps=30_000, rng=0
    )
    assert_allclose(chain.inclusion, brute.inclusion, atol=0.03)


@pytest.mark.parametrize("model_prior", ["beta-binomial", (2, 5), 0.2])
@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
def test_with_no_evidence_the_posterior_is_the_model_prior(model_prior, method):
    X, y = correlated(30, 6)
    options = {"model_prior": model_prior, "keep": "x2", "method": method, "steps": 50_000}
    average = blm.average_models(X, y, blm.GPrior(0), rng=0, **options)
    chance = {"beta-binomial": 0.5, (2, 5): 2 / 7, 0.2: 0.2}[model_prior]
    expected = np.where(np.arange(6) == 2, 1, chance)
    assert_allclose(average.inclusion, expected, atol=0.02 if method == "mcmc" else 1e-12)


def test_chains_find_a_few_effects_among_many_columns(rng):
    X = rng.normal(size=(80, 600))
    y = X[:, [5, 200, 599]] @ [2, -2, 1.5] + rng.normal(size=80)
    options = {"prior": blm.GPrior(600.0**2), "steps": 60_000, "rng": 1}
    average = blm.average_models(X, y, **options)
    assert average.method == "mcmc"
    assert average.top(1)[0].names == ["x5", "x200", "x599"]
    assert np.array_equal(
        blm.average_models(X, y, workers=1, **options).inclusion, average.inclusion
    )
    expected = blm.fit(X[:, [5, 200, 599]], y, options["prior"]).predict(X[:4, [5, 200, 599]])
    assert_allclose(average.predict(X[:4]).interval(), expected.interval(), atol=0.05)
    assert "MCMC" in str(pickle.loads(pickle.dumps(average)).summary())


def test_short_chains_that_disagree_give_a_warning():
    with pytest.warns(blm.ConvergenceWarning, match="chains disagree"):
        blm.average_models(*correlated(60, 40), model_prior="uniform", steps=64, rng=0)


def test_missing_values_and_infinite_variances():
    X, y = correlated(12, 3)
    X[0, 1] = np.nan
    average = blm.average_models(X, y, missing="drop")
    assert "1 dropped" in str(average.summary())
    assert np.isnan(average.predict(X[:2]).interval()).tolist() == [[True, False]] * 2
    assert np.isinf(blm.average_models(X[1:4], y[1:4]).coef.std).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": blm.Ridge()}, "GPrior"),
        ({"prior": blm.GPrior(mean=1)}, "mean 0"),
        ({"model_prior": "flat"}, "model_prior"),
        ({"model_prior": 1.0}, "between 0 and 1"),
        ({"keep": ["z"]}, "'z'"),
        ({"keep": [9]}, "out of range"),
        ({"keep": [0, 3]}, "collinear"),
        ({"y": np.ones(25)}, "constant"),
        ({"y": np.ones((25, 2))}, "one model"),
        ({"X": np.ones((25, 31)), "method": "enumeration"}, "at most 30"),
    ],
)
def test_bad_arguments(options, message):
    X, y = awkward("duplicate")
    with pytest.raises((TypeError, ValueError), match=message):
        blm.average_models(**{"X": X, "y": y} | options)


def test_chains_find_twins_that_matter_only_together(rng):
    X = rng.normal(size=(200, 500))
    X[:, 1] = X[:, 0] + 0.05 * rng.normal(size=200)
    y = 20 * (X[:, 1] - X[:, 0]) + rng.normal(size=200)
    average = blm.average_models(X, y, steps=100_000, rng=0)
    assert average.top(1)[0].names == ["x0", "x1"]
    assert (average.inclusion[:2] > 0.99).all()


def test_chains_do_not_agree_in_missing_columns_that_only_matter_together(rng):
    X = rng.normal(size=(500, 100))
    X[:, 5] = X[:, :5].sum(axis=1) + 0.02 * rng.normal(size=500)
    y = 50 * (X[:, 5] - X[:, :5].sum(axis=1)) + rng.normal(size=500)
    with pytest.warns(blm.ConvergenceWarning, match="disagree"):
        average = blm.average_models(X, y, steps=20_000, rng=0)
    assert average.top(1)[0].names == [f"x{j}" for j in range(6)]
    assert (average.inclusion_error[:6] > 0.1).all()


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
@pytest.mark.parametrize("g", [20.0, "hyper-g"])
def test_kept_columns_among_the_free_ones(method, g):
    X, y = correlated(90, 40)
    keep, prior = [j for j in range(40) if j != 7], blm.GPrior(g)
    # The one free column is all but certain, so the average is the fit on every column.
    average = blm.average_models(
        X, y, prior, keep=keep, model_prior=1 - 1e-13, method=method, steps=100, rng=0
    )
    full = blm.fit(X, y, prior)
    assert_allclose(average.coef.mean, full.coef.mean, atol=1e-7)
    assert_allclose(average.coef.cov, full.coef.cov, atol=1e-7)
    assert_allclose(average.coef.interval(), full.coef.interval(), atol=1e-6)
    assert_allclose(average.predict(X).interval(), full.predict(X).interval(), atol=1e-6)
    draws = average.predict(X, noise=False).sample(20_000, rng=0)
    fitted = full.predict(X, noise=False)
    assert_allclose(draws.std(axis=0), fitted.std, rtol=0.03)
    assert_allclose((draws.mean(axis=0) - fitted.mean) / fitted.std, 0, atol=0.04)


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
def test_three_rows_give_infinite_covariances(method):
    X, y = correlated(3, 3)
    average = blm.average_models(X, y, method=method, rng=0)
    assert np.isinf(average.coef.cov).all()
    assert np.isinf(average.predict(X).cov).all()


def noisy(n, p, slopes, seed):
    """Return n rows with a noise of 1, and 60 more to predict."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + 60, p))
    y = X[:, : len(slopes)] @ slopes + rng.normal(size=n + 60)
    return X[:n], y[:n], X[n:], y[n:]


@pytest.mark.parametrize(("g", "method"), [("n", "enumeration"), *((g, "mcmc") for g in G_OPTIONS)])
def test_more_columns_than_rows_leave_noise_as_noise(g, method):
    sigmas, widths = [], []
    for seed in range(4):
        X, y, new, _ = noisy(15, 24 if method == "mcmc" else 20, [], seed)
        average = blm.average_models(
            X, y, blm.GPrior(g), method=method, steps=8000, chains=1, rng=0
        )
        sigmas.append(np.sqrt(average.noise_var.mean) / y.std(ddof=1))
        widths.append(average.predict(new).std / blm.fit(X, y, blm.Ridge()).predict(new).std)
    assert np.mean(sigmas) > 0.8
    assert 0.8 < np.mean(widths) < 1.25


@pytest.mark.parametrize("slopes", [[], [2, -1.5]], ids=["noise", "sparse"])
def test_predictions_hold_from_wide_to_tall(slopes):
    for n in (5, 8, 9, 10, 12, 16, 18, 160):
        covered, squares, widths = [], [], []
        for seed in range(25):
            X, y, new, actual = noisy(n, 8, slopes, seed)
            predictive = blm.average_models(X, y).predict(new)
            covered.append(np.abs(predictive.cdf(actual) - 0.5) < 0.475)
            squares.append((actual - predictive.mean) ** 2)
            widths.append(predictive.std)
        error = np.sqrt(np.mean(squares))
        assert np.mean(covered) > 0.88, n
        assert error < 1.3 * np.sqrt(1 + np.dot(slopes, slopes)), n
        assert np.mean(widths) < 2 * error, n


@pytest.mark.parametrize("g", G_OPTIONS)
@pytest.mark.parametrize("p", [7, 10])
def test_repeats_of_too_few_rows_are_not_taken_for_an_exact_fit(g, p, intercept):
    X, y, new, _ = noisy(7 + intercept, p, [1.0], 0)

    def average(rows, **options):
        return blm.average_models(X[rows], y[rows], blm.GPrior(g), intercept=intercept, **options)

    each = np.arange(len(y))
    once = average(each)
    for same in average(each, counts=1.1), average(each, counts=4), average(each.repeat(2)):
        assert_allclose(same.predict(new).std, once.predict(new).std, rtol=1e-7)
        assert_allclose(same.log_evidence, once.log_evidence, rtol=1e-7)
    assert_allclose(average(np.r_[each, 0]).predict(new).std, once.predict(new).std, rtol=0.3)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("counts", [5, 1000])
def test_many_repeats_of_fewer_rows_than_columns_count_once(counts, binary):
    X, y, _, _ = noisy(10, 16, [1.0], 0)
    X = X > 0 if binary else X
    once, repeated = blm.average_models(X, y), blm.average_models(X, y, counts=counts)
    assert_allclose(repeated.coef.std, once.coef.std, rtol=1e-7)


def test_copied_columns_are_not_taken_for_repeated_rows():
    X = noisy(60, 6, [], 0)[0]
    y, X = X.sum(axis=1), np.c_[X, X[:, :3], X[:, 0] + X[:, 1]]
    assert_allclose(blm.average_models(X, y, blm.GPrior("hyper-g")).predict(X).mean, y, atol=1e-8)


@pytest.mark.parametrize(("n", "slopes"), [(10, [2, 3, 0]), (20, [2, 3, 4])])
def test_an_exact_fit_that_repeats_cannot_explain_is_believed(n, slopes):
    X = noisy(n, 3, [], 0)[0]
    average = blm.average_models(X, 1 + X @ slopes, blm.GPrior("hyper-g"))
    assert_allclose(average.coef.mean, [1, *slopes], atol=1e-8)


def factorial(copies, seed=0):
    rng = np.random.default_rng(seed)
    cells = list(itertools.product("AB", "LMH", "uv")) * copies
    frame = pd.DataFrame(cells, columns=list("abc")).assign(x=rng.normal(size=len(cells)))
    signal = 1.2 * (frame.a == "A") * (frame.b == "L") + 0.4 * frame.x * (frame.c == "u")
    return frame.assign(y=signal + rng.normal(size=len(frame)))


@pytest.mark.parametrize(
    "text", ["a * b * c", "b * x", "b + b:x", "b / a", "0 + a * b", "a:b + b:c", "x:a + x:b"]
)
def test_baseline_levels_change_nothing(text):
    frame, readings = factorial(4), []
    for orders in [("AB", "LMH", "uv"), ("BA", "MHL", "uv"), ("AB", "HLM", "vu")]:
        kinds = {k: pd.CategoricalDtype(list(v)) for k, v in zip("abc", orders, strict=True)}
        average = blm.average_models(f"y ~ {text}", frame.astype(kinds))
        predictive = average.predict(frame.astype(kinds)[:12])
        readings.append(
            [*average.inclusion, average.log_evidence, *predictive.mean, *predictive.std]
        )
    assert_allclose(readings[1:], [readings[0]] * 2, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("keep", [(), ("b",), ("a:b",)])
@pytest.mark.parametrize("model_prior", [0.3, (2, 1)])
def test_interactions_match_a_fit_of_each_model_with_its_main_effects(model_prior, keep, copies):
    frame, prior = factorial(copies), blm.GPrior()
    widths = {"a": 1, "b": 2, "c": 1, "a:b": 2, "a:c": 1, "b:c": 2, "a:b:c": 2}
    within = {t: {s for s in widths if {*s.split(":")} < {*t.split(":")}} for t in widths}
    kept = {*keep}.union(*(within[term] for term in keep))
    free = [term for term in widths if term not in kept]
    rows = len(frame) - 1 - sum(map(widths.get, kept))
    members, priors, logs = [], [], []
    for mask in itertools.product([False, True], repeat=len(free)):
        chosen = list(itertools.compress(free, mask))
        model = kept.union(chosen)
        if all(within[term] <= model for term in model):
            k, out = len(chosen), sum(within[t] <= model for t in free if t not in model)
            chance = 0.3**k * 0.7**out if model_prior == 0.3 else special.beta(2 + k, 1 + out)
            sizes = (sum(map(widths.get, terms)) for terms in (chosen, free))
            priors.append(chance * discount(*sizes, rows))
            text = " + ".join(["y ~ 1", *sorted(model)])
            logs.append(blm.fit(text, frame, prior).log_evidence)
            members.append([term in model for term in widths])
    masses = np.array(priors) / sum(priors) * np.exp(logs)
    expected = np.repeat(masses @ members / masses.sum(), list(widths.values()))

    options = {"model_prior": model_prior, "keep": keep, "rng": 0, "steps": 60_000}
    exact = blm.average_models("y ~ a * b * c", frame, **options)
    assert_allclose(exact.inclusion, expected, rtol=1e-9)
    assert_allclose(exact.log_evidence, np.log(masses.sum()), rtol=1e-10)
    assert len(exact.top(128)) == np.count_nonzero(masses)
    chain = blm.average_models("y ~ a * b * c", frame, method="mcmc", **options)
    assert_allclose(chain.inclusion, expected, atol=0.03)
    assert_allclose(chain.log_evidence, exact.log_evidence, atol=0.02)


@pytest.mark.parametrize("model_prior", ["beta-binomial", "uniform"])
@pytest.mark.parametrize(("text", "error"), [(".", 1e-10), ("(s + t + u + v + w + x) ** 2", 0.02)])
def test_the_prior_over_models_sums_to_one(text, error, model_prior, rng):
    frame = pd.DataFrame(rng.normal(size=(9, 13)), columns=list("mnopqrstuvwxy"))
    average = blm.average_models(f"y ~ {text}", frame, blm.GPrior(0), model_prior=model_prior)
    empty = blm.fit("y ~ 1", frame, blm.GPrior(0))
    assert_allclose(average.log_evidence, empty.log_evidence, atol=error)


def test_a_chain_finds_an_interaction_whose_main_effects_are_nil(rng):
    frame = pd.DataFrame(rng.normal(size=(2000, 9)), columns=list("abcdefghi"))
    text = f"y ~ ({' + '.join(frame)}) ** 3"
    frame["y"] = frame.a * frame.b * frame.c + rng.normal(size=2000)
    average = blm.average_models(text, frame, chains=1, rng=0)
    assert average.top(1)[0].names == ["a", "b", "c", "a:b", "a:c", "b:c", "a:b:c"]
