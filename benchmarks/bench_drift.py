"""`rolling(drift=...)` beside the compiled Kalman filter of statsmodels. The times are per row.

The peer's model is built and bound to its rows beforehand, and stores only what is compared.
"""

import numpy as np
import pytest
from statsmodels.tsa.statespace import kalman_filter
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import blm

DRIFT = 1e-3
PRIOR = blm.Gaussian(cov=10.0, noise_var=1.0, include_intercept=True)


def state_space(X, y):
    q = 1 + X.shape[1]
    model = KalmanSmoother(1, q)
    model.bind(y)
    model["design"] = np.vstack([np.ones(len(y)), X.T])[None]
    model["transition"] = model["selection"] = np.eye(q)
    model["state_cov"], model["obs_cov"] = DRIFT * np.eye(q), np.eye(1)
    model.initialize_known(np.zeros(q), PRIOR.cov * np.eye(q))
    return model


@pytest.mark.parametrize("p", [4, 16])
def test_filter(race, problem, p):
    X, y = problem(20_000, p)
    model = state_space(X, y)
    unstored = (
        kalman_filter.MEMORY_NO_PREDICTED
        | kalman_filter.MEMORY_NO_FILTERED_COV
        | kalman_filter.MEMORY_NO_GAIN
        | kalman_filter.MEMORY_NO_SMOOTHING
    )
    race(
        f"rolling with drift, p = {X.shape[1]}",
        5,
        blm=lambda: blm.rolling(X, y, PRIOR, drift=DRIFT).coef.mean,
        peers={"statsmodels": lambda: model.filter(conserve_memory=unstored).filtered_state.T},
        per=len(y),
    )


@pytest.mark.parametrize("p", [4, 16])
def test_smoother(race, problem, p):
    X, y = problem(5_000, p)
    model = state_space(X, y)
    race(
        f"rolling with drift, smoothed, p = {X.shape[1]}",
        None,
        blm=lambda: blm.rolling(X, y, PRIOR, drift=DRIFT, smooth=True).coef.mean,
        peers={"statsmodels": lambda: model.smooth().smoothed_state.T},
        per=len(y),
    )
