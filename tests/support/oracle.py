"""The right answers in plain dense NumPy, and assertions that hold blm to them.

Nothing here imports blm, centres the data or keeps a running factor: each posterior is one
least-squares problem on all the rows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

TOL = 1e-9


def make_data(n, p, seed=0, noise=0.7):
    """Draw a well-conditioned regression whose columns differ in mean and in spread."""
    rng = np.random.default_rng(seed)
    X = rng.normal(rng.uniform(-2, 2, p), rng.uniform(0.5, 3, p), (n, p))
    return X, 1.5 + X @ rng.normal(size=p) + noise * rng.normal(size=n)


def design(X, intercept=True):
    X = np.asarray(X, float)
    return np.column_stack([np.ones(len(X)), X]) if intercept else X


def row_weights(n, weights=None, counts=None):
    """Return the precision and the frequency of each row; a dropped row has frequency zero."""
    w = np.ones(n) if weights is None else np.asarray(weights, float)
    c = np.ones(n) if counts is None else np.asarray(counts, float)
    return np.where(w > 0, w, 1.0), np.where(w > 0, c, 0.0)


def aged_counts(n, forget=1.0, window=np.inf):
    """Return how much each of a stream's n rows counts once the last has arrived."""
    age = np.arange(n)[::-1]
    return np.where(age < window, forget**age, 0.0)


def covariance_root(cov):
    """Return L with L @ L.T == cov, for a covariance that may be singular or badly scaled."""
    sd = np.sqrt(np.diag(cov))
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(cov / np.outer(unit, unit))
    root = sd[:, None] * vectors * np.sqrt(values.clip(0))
    # Triangular with the largest variance first, so that it does not swamp the other columns.
    triangle, order = linalg.qr(root.T, mode="r", pivoting=True)
    return triangle.T[np.argsort(order)]


@dataclass(frozen=True)
class Exact:
    """A posterior: coef ~ t(df; mean, s2 * root @ root.T), with df = inf for a known variance."""

    mean: np.ndarray
    root: np.ndarray
    s2: float
    df: float
    n: float
    log_evidence: float | None  # None where a slope's prior is flat
    intercept: bool

    @property
    def expected_noise_var(self):
        return self.s2 / (1 - 2 / self.df) if self.df > 2 else np.inf

    @property
    def scale(self):
        return np.sqrt(self.s2) * np.linalg.norm(self.root, axis=1)

    @property
    def cov(self):
        return self.expected_noise_var * self.root @ self.root.T

    def contrast(self, L, noise=0.0):
        """Return the SciPy distribution of L @ coef plus noise of variance `noise` * σ²."""
        scale = np.sqrt(self.s2 * (np.sum((L @ self.root) ** 2, axis=-1) + noise))
        if np.isinf(self.df):
            return stats.norm(L @ self.mean, scale)
        return stats.t(self.df, L @ self.mean, scale)

    def predict(self, X, noise=True, weights=1.0):
        return self.contrast(design(X, self.intercept), noise / weights)


def conjugate(
    X,
    y,
    *,
    mean=0.0,
    cov=np.inf,
    noise_var=None,
    nu=0.0,
    s=0.0,
    include_intercept=False,
    intercept=True,
    weights=None,
    counts=None,
):
    """Solve the Gaussian model given `noise_var`, and the Normal-Inverse-Gamma model without it.

    The defaults are the flat prior. Writing coef = mean + basis @ z, where each entry of z is
    either flat or N(0, σ²), covers singular and infinite variances alike.
    """
    D, y = design(X, intercept), np.asarray(y, float)
    w, c = row_weights(len(y), weights, counts)
    q = D.shape[1]
    first = int(intercept and not include_intercept)

    prior_mean, prior_cov = np.zeros(q), np.diag(np.full(q, np.inf))
    prior_mean[first:] = mean
    prior_cov[first:, first:] = cov if np.ndim(cov) == 2 else np.diag(np.ones(q - first) * cov)
    flat = np.isinf(np.diag(prior_cov))
    basis = np.eye(q)
    if not flat.all():
        proper = np.ix_(~flat, ~flat)
        basis[proper] = covariance_root(prior_cov[proper] / (noise_var or 1.0))

    root_weight = np.sqrt(w * c)
    A = np.vstack([root_weight[:, None] * D @ basis, np.eye(q)[~flat]])
    b = np.concatenate([root_weight * (y - D @ prior_mean), np.zeros((~flat).sum())])
    Q, R = np.linalg.qr(A)
    z = linalg.solve_triangular(R, Q.T @ b)
    misfit = np.sum((b - A @ z) ** 2)

    free_rows = c.sum() - flat.sum()
    log_evidence = c @ np.log(w) / 2 - np.log(np.abs(np.diag(R))).sum()
    if noise_var is None:
        df = nu + free_rows
        s2 = (s + misfit) / df
        log_evidence += special.gammaln(df / 2) - special.xlogy(df / 2, s + misfit)
        log_evidence -= free_rows / 2 * np.log(np.pi)
        if nu > 0 and s > 0:
            log_evidence += nu / 2 * np.log(s) - special.gammaln(nu / 2)
    else:
        df, s2 = np.inf, noise_var
        log_evidence -= (free_rows * np.log(2 * np.pi * s2) + misfit / s2) / 2

    return Exact(
        mean=prior_mean + basis @ z,
        root=linalg.solve_triangular(R, basis.T, trans="T").T,
        s2=s2,
        df=df,
        n=c.sum(),
        log_evidence=None if flat[int(intercept) :].any() else log_evidence,
        intercept=intercept,
    )


def scatter(X, *, intercept=True, weights=None, counts=None):
    """Return the weighted XᵀX, about the means where there is an intercept, and n."""
    w, c = row_weights(len(X), weights, counts)
    X = X - np.average(X, axis=0, weights=w * c) if intercept else X
    return X.T * (w * c) @ X, c.sum()


def g_prior(X, y, g="n", *, mean=0.0, nu=0.0, s=0.0, **options):
    gram, n = scatter(X, **options)
    cov = (n if g == "n" else g) * np.linalg.inv(gram)
    return conjugate(X, y, mean=mean, cov=cov, nu=nu, s=s, **options)


def ridge(X, y, penalty, *, standardize=True, **options):
    gram, n = scatter(X, **options)
    variance = np.diag(gram) / n
    variance = np.where(standardize & (variance > 0), variance, 1.0)
    return conjugate(X, y, cov=1 / (penalty * variance), **options)


def assert_within(actual, desired, scale, tol=TOL):
    """Assert that each error is at most `tol` times that element's own natural `scale`."""
    assert np.shape(actual) == np.shape(desired)
    scale = np.where(scale > 0, scale, 1e-6)
    assert_allclose((actual - desired) / scale, 0, atol=tol, equal_nan=False)


def assert_distribution(actual, desired, tol=TOL):
    """Compare a blm distribution with a frozen Normal or Student-t of SciPy's."""
    mean, std = desired.mean(), desired.std()
    assert_within(actual.mean, mean, np.abs(mean) + std, tol)
    assert_allclose(actual.std, std, rtol=tol)
    assert_within(actual.quantile(0.9), desired.ppf(0.9), np.abs(mean) + std, tol)


def assert_posterior(post, exact, tol=TOL):
    """Compare a blm posterior with an `Exact` one that has more than two degrees of freedom."""
    std = np.sqrt(np.diag(exact.cov))
    assert_allclose(post.n, exact.n, rtol=1e-12)
    assert_within(post.coef.mean, exact.mean, np.abs(exact.mean) + std, tol)
    assert_within(post.coef.std, std, std, tol)
    assert_within(post.coef.cov, exact.cov, np.outer(std, std), tol)
    assert_allclose(post.noise_var.mean, exact.expected_noise_var, rtol=tol)
    if np.isfinite(exact.df):
        assert_allclose(post.coef.df, exact.df, rtol=1e-12)
    if exact.log_evidence is not None:
        assert_allclose(post.log_evidence, exact.log_evidence, rtol=tol, atol=tol)


def assert_same_posterior(actual, desired, tol=TOL):
    """Compare two blm posteriors; `tol=0` asks for the same bits."""
    mean, std = desired.coef.mean, desired.coef.std
    assert_allclose(actual.n, desired.n, rtol=tol)
    assert_within(actual.coef.mean, mean, np.abs(mean) + std, tol)
    assert_within(actual.coef.cov, desired.coef.cov, np.outer(std, std), tol)
    assert_allclose(actual.noise_var.mean, desired.noise_var.mean, rtol=tol, equal_nan=False)


def assert_members(post, singles, tol=1e-9):
    """Check the batch's own arrays, since post[i] solves its model afresh."""
    assert len(post) == len(singles)
    assert_allclose(post.n, [one.n for one in singles], rtol=1e-13)
    std = np.array([one.coef.std for one in singles])
    assert_within(post.coef.mean, [one.coef.mean for one in singles], std, tol)
    assert_allclose(post.coef.std, std, rtol=tol)
    assert_allclose(post.noise_var.mean, [one.noise_var.mean for one in singles], rtol=tol)
