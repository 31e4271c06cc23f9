"""On data drawn from the prior, the truth is a draw from the posterior.

The samples are small, so that one degree of freedom too many or too few shows.
"""

import numpy as np
import oracle
import pytest
from scipy import stats

import blm

TRIALS = 2000
X, _ = oracle.make_data(7, 2)
X_NEW, WEIGHTS = np.array([3.0, -2.0]), np.linspace(0.5, 2, 7)
COV = np.array([[0.5, 0.2], [0.2, 0.3]])
GRAM, _ = oracle.scatter(X, weights=WEIGHTS)

# The prior, then the slopes' mean and covariance over σ², and σ² (None draws it).
# Under a flat part any true value is as good as a draw.
CASES = {
    "flat": (blm.Flat(), 40.0, np.zeros((2, 2)), 3.0),
    "gaussian": (blm.Gaussian(mean=1.0, cov=COV, noise_var=4.0), 1.0, COV / 4, 4.0),
    "nig": (blm.NormalInverseGamma(mean=1.0, cov=COV, nu=3, s=2), 1.0, COV, None),
    "g": (blm.GPrior(2.0, nu=3, s=2), 0.0, 2 * np.linalg.inv(GRAM), None),
    "ridge": (blm.Ridge(5.0), 0.0, np.diag(7 / (5 * np.diag(GRAM))), 0.2),
}


@pytest.mark.parametrize(("prior", "mean", "cov", "fixed_var"), CASES.values(), ids=CASES)
def test_intervals_hold_their_coverage(prior, mean, cov, fixed_var, rng):
    root, ranks, covered = oracle.covariance_root(cov), [], []
    for _ in range(TRIALS):
        noise_var = fixed_var or 2 / rng.chisquare(3)
        sigma = np.sqrt(noise_var)
        coef = np.append(-5.0, mean + sigma * root @ rng.normal(size=2))
        y = coef[0] + X @ coef[1:] + sigma * rng.normal(size=7) / np.sqrt(WEIGHTS)
        response = coef[0] + X_NEW @ coef[1:]

        post = blm.fit(X, y, prior, weights=WEIGHTS)
        truths = [
            (post.coef, coef),
            (post.predict(X_NEW, noise=False), response),
            (post.predict(X_NEW), response + sigma * rng.normal()),
        ]
        if not isinstance(prior, blm.Gaussian):
            truths.append((post.noise_var, noise_var))
        ranks.append(np.hstack([belief.cdf(truth) for belief, truth in truths]))
        lower, upper = post.coef.interval(0.9)
        covered.append((lower <= coef) & (coef <= upper))

    assert np.all(stats.kstest(ranks, "uniform", axis=0).pvalue > 1e-4)
    assert np.abs(np.mean(covered, axis=0) - 0.9).max() < 4 * np.sqrt(0.9 * 0.1 / TRIALS)
