"""Wide rows and their triangle give the same answer to every public call, on seeded problems."""

import copy
import pickle
import warnings
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import blm
from blm._stats import rows as held
from blm._stats.forms import WideForm

LAPLACE = blm.Laplace(5.0, noise_var=1.0)
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "sparse": scipy.sparse.csr_array,
    "frame": lambda X: pd.DataFrame(X).add_prefix("c"),
    "formula": lambda X: pd.DataFrame(X).add_prefix("c"),
}


def draw_prior(p, rng):
    cov = rng.uniform(0.1, 3, p)
    cov[rng.choice(p // 2, 2, replace=False)] = np.inf, 0
    priors = [
        blm.Ridge(2.0),
        blm.Ridge(0.3, standardize=False),
        blm.Ridge(np.inf),
        blm.Ridge(),
        blm.Ridge(standardize=False),
        blm.Gaussian(mean=rng.normal(size=p), cov=0.5, noise_var=0.7),
        blm.Gaussian(cov=np.eye(p) + 0.3, noise_var=0.7),
        blm.NormalInverseGamma(mean=0.2, cov=cov, nu=3, s=1),
        blm.NormalInverseGamma(mean=0.2, cov=2.0, nu=5, s=2, include_intercept=True),
        blm.GPrior(0.0),
        blm.GPrior("hyper-g"),
        blm.Flat(),
    ]
    return priors[rng.integers(len(priors))]


class Case:
    """Ten rows to fit, and more to update with or to predict."""

    def __init__(self, seed, folder):
        rng, self.folder = np.random.default_rng(seed), folder
        self.p = p = int(rng.integers(31, 45))
        self.layout = list(LAYOUTS)[seed % len(LAYOUTS)]
        self.k = rng.choice([0, 0, 1, 3])  # 0 is a vector
        X = rng.normal(1, 2, (60, p)) * (rng.random((60, p)) < np.linspace(1.5, 0, p))
        X[:, -2] = 3
        self.X = X.astype(np.float32).astype(float)
        self.Y = X[:, :2] @ rng.normal(size=(2, 3)) + rng.normal(size=(60, 3))
        self.factors = {
            name: rng.uniform(0.5, 3, 60) * (np.arange(60) % 9 != zero)
            for zero, name in enumerate(["weights", "counts"])
            if rng.random() < 0.5
        }
        self.missing = {"missing": "drop"} if rng.random() < 0.3 else {}
        if self.missing:
            self.X[4, 1] = np.nan
        self.options = {"intercept": bool(rng.random() < 0.7)}
        self.prior, self.L = draw_prior(p, rng), rng.normal(size=(2, p + self.options["intercept"]))

    def rows(self, start, stop, first=False):
        """Return the positional arguments for some rows."""
        X, Y = LAYOUTS[self.layout](self.X[start:stop]), self.Y[start:stop, : max(self.k, 1)]
        if self.layout not in ("frame", "formula"):
            return X, Y if self.k else Y[:, 0]
        Y = pd.DataFrame(Y).add_prefix("y")
        if self.layout == "frame":
            return X, Y if self.k else Y["y0"]
        text = f"{' + '.join(Y)} ~ {' + '.join(X)}"
        return (text, X.join(Y)) if first else (X.join(Y),)

    def weights(self, start, stop):
        return {name: values[start:stop] for name, values in self.factors.items()}

    def collect(self, start, stop):
        rows, options = self.rows(start, stop, True), self.weights(start, stop) | self.missing
        return blm.SufficientStats.from_data(*rows, **options)

    def fit(self, stats):
        return blm.fit(stats, self.prior, **self.options)

    def update(self, post, start, stop):
        return post.update(*self.rows(start, stop), **self.weights(start, stop), **self.missing)

    def reload(self, obj):
        blm.save(obj, self.folder / "saved")
        return blm.load(self.folder / "saved", trust_formula=True)

    @cached_property
    def stats(self):
        return self.collect(0, 10)

    @cached_property
    def post(self):
        options = self.weights(0, 10) | self.missing | self.options
        return blm.fit(*self.rows(0, 10, True), self.prior, **options)

    @property
    def one(self):
        return self.post if not np.ndim(self.post.ok) else self.post[-1]

    @property
    def new(self):
        return self.rows(8, 13)[0]


def read_distribution(d):
    if d is None:
        return None
    return d.mean, d.std, d.interval(0.8), d.cdf(d.quantile(0.3)), d.logpdf(0.5), d.sample(2).shape


def read_stats(stats):
    return stats.n, stats.dropped, stats.p, stats.columns, stats.groups, stats.mean


def read(post):
    labels = post.names, post.formula, post.intercept, post.groups, post.n, post.ok
    return labels, read_stats(post.stats), post.coef.mean, post.coef.std, post.noise_var.mean


def cross_products(stats, centred):
    return stats.factor(centred).T @ stats.factor(centred)


def stream_on(case):
    stream = case.one.stream(forget=0.9)
    stream.update(case.X[10:12], case.Y[10:12, 0])
    return read(case.reload(stream).posterior)


def shrinkage(post):
    parts = post.shrinkage()
    return parts.effective_parameters, parts.factors[..., :4]


CALLS = {
    "read": lambda c: read(c.post),
    "coef": lambda c: (read_distribution(c.post.coef), c.post.coef.cov),
    "noise_var": lambda c: read_distribution(c.post.noise_var),
    "hyper": lambda c: c.post.hyper and c.post.hyper.interval(),
    "prior": lambda c: c.one.prior.arguments(),
    "log_evidence": lambda c: c.post.log_evidence,
    "predict": lambda c: read_distribution(c.post.predict(c.new, weights=2.0)),
    "predict the mean": lambda c: c.post.predict(c.new, noise=False).cov,
    "contrast": lambda c: read_distribution(c.post.contrast(c.L)),
    "sample": lambda c: [np.shape(part) for part in c.post.sample((2, 3), rng=0)],
    "to_pandas": lambda c: (table := c.post.to_pandas(), list(map(str, table.index))),
    "update": lambda c: read(c.update(c.post, 10, 13)),
    "update past wide": lambda c: read(c.update(c.update(c.post, 10, 25), 25, 48)),
    "update with tall": lambda c: read(c.update(c.post, 10, 60)),
    "update with none": lambda c: read(c.update(c.post, 10, 10)),
    "index": lambda c: [read(c.post[i]) for i in (0, slice(None, None, -1), [0, 0])],
    "index, then save": lambda c: read(c.reload(c.post[-1:])),
    "pick none": lambda c: read(c.post[:0]),
    "group": lambda c: c.post.group(0),
    "loo": lambda c: read_distribution(c.post.loo(*c.rows(0, 10), **c.weights(0, 10))),
    "diagnose": lambda c: [f.kind for f in c.post.diagnose(*c.rows(0, 10), **c.weights(0, 10))],
    "shrinkage": lambda c: shrinkage(c.post),
    "stream": stream_on,
    "save": lambda c: (read(c.reload(c.post)), read_stats(c.reload(c.stats))),
    "save, then update": lambda c: read(c.update(c.reload(c.post), 10, 12)),
    "pickle": lambda c: (read(pickle.loads(pickle.dumps(c.post))), read(copy.deepcopy(c.post))),
    "pickle a result": lambda c: pickle.loads(pickle.dumps(c.post.predict(c.new))).cov,
    "stats": lambda c: read_stats(c.stats),
    "factor": lambda c: [cross_products(c.stats, centred) for centred in (False, True)],
    "sum": lambda c: read(c.fit(sum([c.stats, c.collect(10, 12), c.collect(12, 14)]))),
    "tall + wide": lambda c: read(c.fit(c.collect(10, 60) + c.stats)),
    "from_batches": lambda c: read(
        c.fit(blm.SufficientStats.from_batches([c.rows(5, 9, True), c.rows(9, 14, True)]))
    ),
    "compare": lambda c: blm.compare({"a": c.one, "b": c.reload(c.one)}).probability,
    "sensitivity": lambda c: blm.sensitivity(c.stats, c.prior, scales=[2], **c.options).coef.mean,
    "lasso": lambda c: blm.map_estimate(c.stats, LAPLACE, tol=1e-12, **c.options).coef,
}


def answers(seed, folder, wide):
    case, results = Case(seed, folder), {}
    assert isinstance(case.stats.form, WideForm) == wide
    for name, call in CALLS.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", blm.errors.ImproperPosteriorWarning)
            try:
                results[name] = call(case)
            except (TypeError, ValueError) as error:
                results[name] = type(error)
    return results


def assert_same(actual, expected, name):
    if isinstance(expected, dict):
        actual, expected = list(actual.items()), list(expected.items())
    if isinstance(expected, (tuple, list)) and isinstance(actual, (tuple, list)):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, name)
    elif any(isinstance(side, (str, type, type(None))) for side in (actual, expected)):
        assert actual is expected or np.array_equal(actual, expected), name
    else:
        assert np.shape(actual) == np.shape(expected), name
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("seed", range(42))
def test_both_routes_agree(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(held, "WIDE_COLUMNS", np.inf)
    expected = answers(seed, tmp_path, wide=False)
    monkeypatch.setattr(held, "WIDE_COLUMNS", 0)
    for name, actual in answers(seed, tmp_path, wide=True).items():
        assert_same(actual, expected[name], name)
