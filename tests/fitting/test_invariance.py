"""Every verb, against every rewriting of its rows that leaves the model as it was."""

from functools import partial
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import blm

pytestmark = pytest.mark.filterwarnings("ignore::blm.ConvergenceWarning")


class Problem(NamedTuple):
    """Rows, their labels, and rows to predict. A prediction of ``unit * (v + level)`` means v."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    labels: np.ndarray
    new: np.ndarray
    unit: float = 1.0
    level: float = 0.0
    shards: int = 1

    def take(self, rows):
        return Problem(*(field[rows] for field in self[:5]), *self[5:])

    def parts(self):
        return map(self.take, np.array_split(np.arange(len(self.y)), self.shards))

    def give(self, verb, grouped=False, **options):
        """Call a verb on the rows, or on the merged statistics of their shards."""

        def call(function, q, **options):
            options |= {"groups": q.labels} if grouped else {}
            return function(q.X, q.y, weights=q.weights, counts=q.counts, **options)

        if self.shards == 1:
            return call(verb, self, **options)
        first, *rest = (call(blm.SufficientStats.from_data, part) for part in self.parts())
        return verb(sum(rest, first), **options)

    def restore(self, values):
        return np.asarray(values) / self.unit - self.level


def row_order(q, rng):
    return q.take(rng.permutation(len(q.y)))


def column_order(q, rng):
    order = np.roll(np.arange(q.X.shape[1]), 1)
    return q._replace(X=q.X[:, order], new=q.new[:, order])


def units(q, rng):
    scales, unit = 10 ** rng.uniform(-6, 6, q.X.shape[1]), 10 ** rng.uniform(-6, 6)
    return q._replace(X=q.X * scales, new=q.new * scales, y=q.y * unit, unit=unit)


def offsets(q, rng):
    shifts = rng.uniform(-1e4, 1e4, q.X.shape[1])
    return q._replace(X=q.X + shifts, new=q.new + shifts, y=q.y + 1e3, level=1e3)


def sharding(q, rng):
    return q._replace(shards=3)


def repeated_rows(q, rng):
    return q.take(np.repeat(np.arange(len(q.y)), q.counts))._replace(
        counts=np.ones(q.counts.sum(), int)
    )


def predicted(verb, q, **options):
    return q.restore(q.give(verb, **options).predict(q.new).interval())


def grouped(q, prior):
    post = q.give(blm.fit, grouped=True, prior=prior)
    return q.restore(post.predict(q.new, groups=np.arange(len(q.new))).interval())


def stream(q, prior):
    stream = blm.Stream(q.X.shape[1], prior)
    for part in q.parts():
        stream.update(part.X, part.y, part.weights, part.counts)
    return q.restore(stream.predict(q.new).interval())


def bank(q, prior):
    bank = blm.StreamBank(3, q.X.shape[1], prior)
    for part in q.parts():
        bank.update(part.labels, part.X, part.y, part.weights, part.counts)
    return q.restore(bank.predict(q.new).interval())


def rolling(q, **options):
    return q.restore(blm.rolling(q.X, q.y, weights=q.weights, **options).forecast.interval())


def loo(q):
    post = blm.fit(q.X, q.y, blm.Ridge(), weights=q.weights)
    return np.sort(q.restore(post.loo(q.X, q.y, weights=q.weights).interval()))


def map_estimate(q):
    prior = blm.Laplace(20.0, noise_var=1.0)
    return q.restore(q.give(blm.map_estimate, prior=prior, tol=1e-12).predict(q.new))


def lasso_path(q):
    return q.restore(q.give(blm.lasso_path, tol=1e-12).predict(q.new))


def lasso_cv(q):
    def verb(*rows, groups=None, **options):
        folds = {} if groups is None else {"folds": groups}
        return blm.lasso_cv(*rows, tol=1e-12, **folds, **options)

    result = q.give(verb, grouped=True)
    return np.append(q.restore(result.best.predict(q.new)), result.error / q.unit**2)


def compare(q):
    priors = {"ridge": blm.Ridge(), "g": blm.GPrior(), "ARD": blm.ARD()}
    return blm.compare({k: q.give(blm.fit, prior=v) for k, v in priors.items()}).log_bayes_factor


def sensitivity(q):
    return q.restore(q.give(blm.sensitivity, prior=blm.Ridge(), at=q.new).predictions.interval())


def shrinkage(q):
    return q.give(blm.fit, prior=blm.Ridge()).shrinkage().factors


def prior_predictive(q):
    return blm.prior_predictive(q.X, PROPER).std


PROPER = blm.NormalInverseGamma(cov=2.0, nu=5.0, s=1.0, include_intercept=True)
ALL = {row_order, column_order, units, offsets, sharding, repeated_rows}
LITERAL = ALL - {units}
IN_SEQUENCE = {column_order, units, offsets}
fit = partial(predicted, blm.fit)
sample = partial(predicted, blm.sample, draws=2000, chains=2, rng=0)
#: Each verb, what it is invariant to, and the tolerance if that is not rounding's.
VERBS = {
    "flat": (fit, ALL),
    "gaussian": (partial(fit, prior=blm.Gaussian(cov=0.1, noise_var=1.0)), LITERAL),
    "nig": (partial(fit, prior=PROPER), LITERAL - {offsets}),
    **{
        repr(prior): (partial(fit, prior=prior), ALL)
        for prior in [
            *map(blm.GPrior, ["n", "eb", "hyper-g", "hyper-g/n", "zellner-siow"]),
            *(blm.Ridge(3.0), blm.Ridge(), blm.Ridge(tune="evidence"), blm.ARD()),
        ]
    },
    "raw ridge": (partial(fit, prior=blm.Ridge(standardize=False)), LITERAL),
    "wide": (partial(fit, prior=blm.Ridge()), ALL),
    "groups": (partial(grouped, prior=blm.Ridge()), ALL),
    "pooled": (partial(grouped, prior=blm.Pooled()), ALL, 1e-4),
    "stream": (partial(stream, prior=blm.Ridge(3.0)), ALL),
    "tuned stream": (partial(stream, prior=blm.Ridge()), ALL),
    "bank": (partial(bank, prior=blm.GPrior()), ALL),
    "window": (partial(rolling, window=15), IN_SEQUENCE),
    "forgetting": (partial(rolling, prior=blm.Ridge(3.0), forget=0.9), IN_SEQUENCE),
    "map_estimate": (map_estimate, LITERAL),
    "lasso_path": (lasso_path, ALL),
    "wide lasso_path": (lasso_path, ALL, 1e-5),
    "lasso_cv": (lasso_cv, ALL),
    "average_models": (partial(predicted, blm.average_models), ALL),
    # Chains that differ by rounding part ways, so these agree only to Monte Carlo error.
    "horseshoe": (partial(sample, prior=blm.Horseshoe()), ALL, 0.02),
    "bayesian lasso": (partial(sample, prior=blm.BayesianLasso()), ALL, 0.02),
    "loo": (loo, IN_SEQUENCE | {row_order}),
    "compare": (compare, ALL),
    "sensitivity": (sensitivity, ALL),
    "shrinkage": (shrinkage, ALL),
    "prior_predictive": (prior_predictive, {column_order}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", VERBS)
def test_rewriting_the_rows_changes_no_answer(name, seed):
    verb, changes, tol = (*VERBS[name], 1e-7)[:3]
    rng = np.random.default_rng(seed)
    n, p = (12, 260) if name.startswith("wide") else (rng.integers(40, 80), rng.integers(2, 6))
    X, y = oracle.make_data(n, p, seed)
    factors = rng.uniform(0.3, 3, n), rng.integers(1, 4, n)
    problem = Problem(X, y, *factors, np.arange(n) % 3, X[:3] + 0.1)
    expected = verb(problem)
    assert np.isfinite(expected).mean() > 0.7
    for change in sorted(changes, key=lambda change: change.__name__):
        found = verb(change(problem, rng))
        assert_allclose(found, expected, tol, tol * y.std(), err_msg=change.__name__)
