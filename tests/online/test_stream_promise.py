"""After any sequence of calls, a stream equals `fit` on the rows that it holds."""

import dataclasses
import warnings

import numpy as np
import pytest
from conftest import MODELS
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy.testing import assert_allclose
from oracle import assert_within, design

import blm

TOL = 1e-7
NAMES = ["a", "b", "c", "d"]
RANK_TWO = np.array([[1.0, 1, 0, 2], [1, 2, -1, 2], [0, -1, 1, 0], [2, 2, 0, 4]])
PRIORS = {
    **{name: model.prior for name, model in MODELS.items()},
    "singular": blm.Gaussian(mean=0.5, cov=RANK_TWO, noise_var=2.0),
    "singular-nig": blm.NormalInverseGamma(mean=0.5, cov=RANK_TWO, nu=4.0, s=3.0),
    "all-terms": blm.Gaussian(cov=2.0, noise_var=0.5, include_intercept=True),
    "all-terms-nig": blm.NormalInverseGamma(cov=2.0, nu=1.0, s=1.0, include_intercept=True),
}
FLAT_SLOPES = {"flat": [0, 1, 2, 3], "g-n": [0, 1, 2, 3], "g-given": [0, 1, 2, 3]}
FLAT_SLOPES["nig-partly-flat"] = [1]
COLUMNS = {
    "plain": lambda Z: Z,
    "badly-scaled": lambda Z: Z * [1e-7, 1, 1e5, 1e-2],
    "offset": lambda Z: Z + np.array([1e4, 0, -300, 0]),
    "one-hot": lambda Z: np.eye(4)[Z.argmax(axis=1)],
    "sparse": lambda Z: Z * (Z > 0.5),
}
MEMORIES = [(1, None)] * 3 + [(0.97, None), (0.85, None), (1, 2), (1, 9), (1, 20), (0.9, 12)]
weights = st.sampled_from([1.0, 1.0, 0.0, 0.03, 40.0])
counts = st.sampled_from([1.0, 1.0, 0.0, 0.5, 2.0])


def width(distribution):
    """Return a measure of spread that is finite whatever the degrees of freedom."""
    return getattr(distribution, "scale", distribution.std)


def assert_close(actual, desired):
    size = np.abs(desired.mean) + width(desired)
    size = np.where(size > 1e-9, size, 1.0)
    assert type(actual) is type(desired)
    assert_within(actual.mean, desired.mean, size, TOL)
    assert_within(width(actual), width(desired), size, TOL)


def assert_forecast(forecast, i, expected):
    """Compare one element with the (mean, width) that `StreamAndItsRows.expect` gives."""
    actual = np.array([np.ravel(forecast.mean)[i], np.ravel(width(forecast))[i]])
    size = np.abs(expected).sum()
    assert_within(actual, np.array(expected), size if size > 1e-9 else 1.0, TOL)


def rank(A):
    norms = np.linalg.norm(A, axis=0)
    return np.linalg.matrix_rank(A / np.where(norms > 0, norms, 1), 1e-12) if A.size else 0


def pivots(held):
    """Return the weighted squares that the earlier columns of [1 X y] leave of each."""
    A = design(held[:, :5]) * np.sqrt(held[:, 5:6] * held[:, 6:])
    kept = np.diff([rank(A[:, :j]) for j in range(7)]) > 0
    squares = np.zeros(6)
    squares[kept] = np.diag(np.linalg.qr(A[:, kept], "r")) ** 2
    return squares


class StreamAndItsRows(RuleBasedStateMachine):
    """A stream beside a table of the rows that it should hold: X, y, weight and count."""

    @initialize(
        prior=st.sampled_from(list(PRIORS)),
        columns=st.sampled_from(list(COLUMNS)),
        intercept=st.booleans(),
        memory=st.sampled_from(MEMORIES),
        seed=st.integers(0, 1000),
    )
    def start(self, prior, columns, intercept, memory, seed):
        forget, window = memory
        self.prior, self.columns = PRIORS[prior], COLUMNS[columns]
        self.flat = FLAT_SLOPES.get(prior, [])
        self.intercept = intercept or prior.startswith("all-terms")
        self.forget, self.window, self.removable = forget, window, forget == 1 and not window
        self.rng, self.held = np.random.default_rng(seed), np.empty((0, 7))
        self.peaks = np.zeros(6)
        self.stream = blm.Stream(
            NAMES, self.prior, intercept=self.intercept, forget=forget, window=window
        )

    def draw(self, n):
        Z = self.rng.normal(size=(n, 4))
        return self.columns(Z), 2 + Z @ [1, -2, 0.5, 0] + self.rng.normal(size=n)

    def hold(self, x, y, weight=1.0, count=1.0):
        self.held[:, 6] *= self.forget
        self.held = np.vstack([self.held, [*x, y, weight, count]])[-(self.window or 0) :]

    def refit(self):
        """Return the posterior that the stream promises, or None if there is none."""
        X, (y, weights, counts) = self.held[:, :4], self.held[:, 4:].T
        if not len(y):  # a dropped row stands for no rows
            X, (y, weights, counts) = np.zeros((1, 4)), np.zeros((3, 1))
        try:
            return blm.fit(
                X, y, self.prior, intercept=self.intercept, weights=weights, counts=counts
            )
        except blm.ImproperPosteriorError:
            return None

    def expect(self, x, noise=True):
        """Return the mean and width of the prediction at x, or None if the rows give none."""
        if (post := self.refit()) is not None:
            predictive = post.predict(x, noise=noise)
            return predictive.mean, width(predictive)
        held = self.held[self.held[:, 5] * self.held[:, 6] > 0]
        X, (y, weights, counts) = held[:, :4], held[:, 4:].T

        def rank_of(rows, columns):
            return rank(design(rows[:, columns], self.intercept))

        if not len(y) or rank_of(np.vstack([X, x]), self.flat) > rank_of(X, self.flat):
            return None
        ranks = [rank_of(X, self.flat[:i]) for i in range(len(self.flat) + 1)]
        kept = np.setdiff1d(range(4), np.compress(np.diff(ranks) == 0, self.flat))
        if len(kept) == 4:
            return None
        prior, mean = self.prior, np.broadcast_to(getattr(self.prior, "mean", 0.0), 4)
        if hasattr(prior, "cov"):
            prior = dataclasses.replace(prior, mean=0.0, cov=prior.cov[kept])
        elif hasattr(prior, "mean"):
            prior = dataclasses.replace(prior, mean=0.0)
        options = {"intercept": self.intercept, "weights": weights, "counts": counts}
        try:
            post = blm.fit(X[:, kept], y - X @ mean, prior, **options)
        except blm.ImproperPosteriorError:
            return None
        predictive = post.predict(x[None, kept], noise=noise)
        return predictive.mean[0] + x @ mean, width(predictive)[0]

    @rule(weight=weights, count=counts, by_name=st.booleans())
    def learn_row(self, weight, count, by_name):
        (x,), (y,) = self.draw(1)
        row = dict(zip(NAMES[::-1], x[::-1], strict=True)) if by_name else x
        self.stream.update(row, y, weight=weight, count=count)
        self.hold(x, y, weight, count)

    @rule(n=st.sampled_from([0, 3, 8, 25]))
    def learn_block(self, n):
        X, y = self.draw(n)
        weight, count = self.rng.choice([0, 0.5, 1, 2], (2, n), p=[0.1, 0.2, 0.5, 0.2])
        self.stream.update(X, y, weight=weight, count=count)
        for row in zip(X, y, weight, count, strict=True):
            self.hold(*row)

    @precondition(lambda self: self.window)
    @rule(column=st.integers(0, 4), stays=st.booleans())
    def learn_outlier(self, column, stays):
        """One that leaves before the next read may be far larger than a refit could bear."""
        rows = np.column_stack(self.draw(1 if stays else 1 + self.window))
        rows[0, column] *= 1e3 if stays else 1e12
        for *x, y in rows:
            self.stream.update(x, y)
            self.hold(x, y)

    @rule(n=st.integers(1, 4))
    def run(self, n):
        X, y = self.draw(n)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            forecast = self.stream.run(X, y)
        for i in range(n):
            if (expected := self.expect(X[i])) is not None:
                assert_forecast(forecast, i, expected)
            else:
                assert np.isnan([forecast.mean[i], forecast.std[i]]).all()
            self.hold(X[i], y[i])

    @precondition(lambda self: not self.removable or len(self.held) > 30)  # it ends all removal
    @rule(factor=st.sampled_from([1.0, 0.5, 0.875]))
    def decay(self, factor):
        self.stream.decay(factor)
        self.held[:, 6] *= factor
        self.removable &= factor == 1

    def would_lose_digits(self, i):
        """Whether, with row i or without it, a pivot that is not empty is far below its peak."""
        left = np.array([pivots(self.held), pivots(np.delete(self.held, i, axis=0))])
        return ((left > 0) & (left < 1e-5 * self.peaks)).any()

    @precondition(lambda self: self.removable and len(self.held))
    @rule(n=st.integers(1, 30))
    def remove(self, n):
        for _ in range(min(n, len(self.held))):
            i = self.rng.integers(len(self.held))
            *x, y, weight, count = self.held[i]
            self.peaks = np.maximum(self.peaks, pivots(self.held))
            try:
                self.stream.remove(x, y, weight=weight, count=count)
            except ValueError:  # and then the invariant checks that nothing changed
                assert self.would_lose_digits(i)
                return
            self.held = np.delete(self.held, i, axis=0)

    @rule(method=st.sampled_from(["update", "run", "remove"]), bad=st.integers(0, 2))
    def refuse(self, method, bad):
        X, y = self.draw(3)
        X[bad, bad] = np.inf
        with pytest.raises(ValueError, match=rf"row {bad}|window|forg"):
            getattr(self.stream, method)(X, y)

    @rule(noise=st.booleans())
    def read(self, noise):
        X, post = self.draw(3)[0], self.refit()
        if post is None:
            with pytest.raises(blm.ImproperPosteriorError):
                self.stream.sample()
            if (expected := self.expect(X[0], noise)) is not None:
                assert_forecast(self.stream.predict(X[0], noise=noise), 0, expected)
            else:
                with pytest.raises(blm.ImproperPosteriorError):
                    self.stream.predict(X[0])
            return
        for rows in (X[0], X):
            assert_close(self.stream.predict(rows, noise=noise), post.predict(rows, noise=noise))
        if getattr(post.coef, "df", np.inf) > 1:
            draws, expected = self.stream.sample(3, rng=0), post.sample(3, rng=0)
            size = np.abs(expected.coef) + width(post.coef)
            assert_within(draws.coef, expected.coef, np.where(size > 1e-9, size, 1.0), 10 * TOL)

    @invariant()
    def posterior_is_the_refit(self):
        post = self.refit()
        if post is None:
            with pytest.raises(blm.ImproperPosteriorError):
                _ = self.stream.posterior
            return
        actual = self.stream.posterior
        assert_allclose(actual.n, post.n, rtol=1e-12)
        assert_close(actual.coef, post.coef)


TestStreamAndItsRows = StreamAndItsRows.TestCase
TestStreamAndItsRows.settings = settings(max_examples=150, stateful_step_count=30)
