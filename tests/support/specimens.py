"""One small object of each kind that can be saved, and ways to read any of them."""

import numpy as np
from numpy.testing import assert_array_equal

import blm

# Exact in float64, and free of any random generator: the files in saved/ hold these rows.
_INDEX = np.arange(40)
X = np.column_stack([7 * _INDEX % 11 - 5, 100 + _INDEX**2 % 13]) / 4
Y = 1 + X @ [2, -0.5] + (5 * _INDEX % 7 - 3) / 8
WEIGHTS = 1 + _INDEX % 3 / 2
ARMS = _INDEX % 5 % 3
SAVED, LATER = slice(30), slice(30, None)

NIG = {"mean": np.array([1.0, 0.0]), "cov": np.array([2.0, np.inf]), "nu": 3.0, "s": 0.5}
GAUSSIAN = {"cov": np.eye(3) + 0.5, "noise_var": 0.25, "include_intercept": True}


def feed(obj, rows):
    """Return `obj` with more rows. A stream or a bank changes in place."""
    data, weights = (X[rows], Y[rows]), WEIGHTS[rows]
    if isinstance(obj, blm.SufficientStats):
        return obj + blm.SufficientStats.from_data(*data, weights=weights)
    if isinstance(obj, blm.Posterior):
        return obj.update(*data, weights=weights)
    if isinstance(obj, blm.StreamBank):
        data = (ARMS[rows], *data)
    obj.update(*data, weight=weights)
    return obj


def _stats():
    return blm.SufficientStats.from_data(X[SAVED], Y[SAVED], weights=WEIGHTS[SAVED])


MAKERS = {
    "stats": _stats,
    "posterior": lambda: blm.fit(_stats(), prior=blm.NormalInverseGamma(**NIG)),
    "stream": lambda: feed(blm.Stream(["dose", "âge"]), SAVED),
    "window": lambda: feed(blm.Stream(2, blm.Ridge(0.5), forget=0.95, window=12), SAVED),
    "bank": lambda: feed(blm.StreamBank(3, 2, blm.Gaussian(**GAUSSIAN), forget=0.9), SAVED),
}


def posteriors(obj):
    """Return the posterior of each model in `obj`; that of statistics is under a flat prior."""
    if isinstance(obj, blm.SufficientStats):
        return [blm.fit(obj)]
    if isinstance(obj, blm.StreamBank):
        return [obj[i] for i in range(len(obj))]
    return [obj.posterior if isinstance(obj, blm.Stream) else obj]


def assert_same_state(actual, desired):
    """Assert that two trees of dicts, lists and arrays have the same types, order and values."""
    assert type(actual) is type(desired)
    if isinstance(desired, dict):
        assert_same_state(list(actual.items()), list(desired.items()))
    elif isinstance(desired, list | tuple):
        for pair in zip(actual, desired, strict=True):
            assert_same_state(*pair)
    else:
        assert_array_equal(actual, desired, strict=True)
