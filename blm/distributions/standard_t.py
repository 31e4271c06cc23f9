"""The standard Student-t distribution, which at infinite degrees of freedom is the Normal."""

from functools import lru_cache

import numpy as np
from scipy import special

from blm._backend.threads import in_threads
from blm._common.typing import Array, Values
from blm._core import t_knots, t_mixture
from blm.distributions.base import by_distinct, heavy_tail_error

#: Smaller probabilities are computed without the table, which has fewer of their digits.
TABLE_TAIL = 1e-9
#: This many values pay for making a table.
_TABLE_VALUES = 300
#: SciPy's functions fail where the square of a value overflows. Out here the tail is a power.
_FAR = 1e100
#: Its quantiles go wrong sooner: past this, and only at probabilities under that.
_FAR_QUANTILE, _RARE = 1e20, 1e-70


def t_quantile(df: Values, u: Values) -> Values:
    """Return the quantile, or raise if it is too large to hold."""
    quantile = by_distinct(special.stdtrit, df, u)
    if isinstance(u, float) and isinstance(df, float) and df >= 4 and _RARE < u < 1:
        return quantile
    # SciPy's versions disagree about the two ends.
    ends = np.equal(u * (1 - u), 0)
    quantile = np.where(ends, special.ndtri(u), quantile)
    if (far := (np.abs(quantile) > _FAR_QUANTILE) & ~ends).any():
        with np.errstate(all="ignore"):
            size = np.sqrt(df) * np.exp((_log_power(df) - np.log(np.minimum(u, 1 - u))) / df)
        if (np.isinf(size) & far).any():
            raise heavy_tail_error("a quantile")
        quantile = np.where(far, np.copysign(size, u - 0.5), quantile)
    return quantile[()]


def t_cdf(z: Values, df: Values) -> Values:
    """Return the cdf."""
    if np.shape(z) != np.broadcast(z, df).shape or (table := table_for(df, np.size(z))) is None:
        return exact_t_cdf(z, df)
    flat, shared = np.ravel(z), np.ravel(df)[0]
    zeros, ones = np.zeros((len(flat), 1)), np.ones((len(flat), 1))
    below = t_mixture(flat, ones, zeros, ones, shared * ones[:, 0], table, False)[0].copy()
    if len(tail := np.flatnonzero(below < TABLE_TAIL)):
        below[tail] = exact_t_cdf(flat[tail], shared)
    return below.reshape(np.shape(z))


def least_tail(df: Array) -> Array:
    """Return the least probability whose digits the core keeps with no table."""
    # It neglects whatever is under 1e-300, or beyond `_FAR`.
    return 1e15 * _FAR ** -np.minimum(df, 3)


def exact_t_cdf(z: Values, df: Values) -> Values:
    """Return the cdf, with no table."""
    if _is_normal(df):
        return special.ndtr(z + np.zeros_like(df))
    below = in_threads(special.stdtr, df, z)
    if (far := np.abs(z) > _FAR).any():
        tail = np.exp(_log_power(df) - df * (np.log(np.abs(z)) - np.log(df) / 2))
        below = np.where(far, np.where(z > 0, 1 - tail, tail), below)
    return below


def far_t_logsf(z: Values, df: Values) -> Values:
    """Return the log of the upper tail, for z so large that the tail is under `FAR_TAIL`."""
    # The tail over the density is a hypergeometric series, whose terms here fall a hundredfold.
    series = term = np.ones(np.shape(z))
    for k in range(10):
        term = term * -(2 * k + 1) / (z * z * (1 + (2 * k + 2) / df))
        series = series + term
    logs = t_logpdf(z, df) + np.log((1 / z + z / df) * series)
    return np.where(np.isinf(df) | (z == np.inf), special.log_ndtr(-z), logs)


def t_logpdf(z: Values, df: Values) -> Values:
    """Return the log density."""
    if _is_normal(df):
        return -(z * z + np.full_like(df, np.log(2 * np.pi))) / 2
    # The Pochhammer symbol is the ratio of the gamma functions, whose logarithms would cancel.
    constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df))
    logs = np.log1p(z * z / df)
    if np.isinf(logs).any():  # the square overflowed
        logs = np.where(np.isinf(logs), 2 * np.log(np.abs(z)) - np.log(df), logs)
    return constant - (df + 1) / 2 * logs


def _is_normal(df: Values) -> bool:
    return bool(df == np.inf if isinstance(df, float) else np.isinf(df).all())


def _log_power(df: Values) -> Values:
    """Return the log of c, where the far tail is c (z / √df)^-df."""
    return -np.log(df) - special.betaln(df / 2, 0.5)


def table_for(df: Values, values: int) -> Array | None:
    """Return a table for so many values, if they share their df and it would pay."""
    if values <= _TABLE_VALUES:
        return None
    first = float(np.ravel(df)[0])
    is_shared = (1 <= first < _FAR or first == np.inf) and np.equal(df, first).all()
    return _table(first) if is_shared else None


@lru_cache(80)  # `VariedTails` may need 65 at once
def _table(df: float) -> Array:
    """Return the Taylor series of the upper tail about each knot."""
    z, terms = t_knots()
    # Those of the density follow from (1 + z² / df) f' = -(1 + 1 / df) z f.
    density = [0 * z, np.exp(t_logpdf(z, df))]
    for k in range(terms - 2):
        rise = (1 + (2 * k + 1) / df) * z * density[-1] + (1 + k / df) * density[-2]
        density.append(-rise / ((k + 1) * (1 + z * z / df)))
    return np.column_stack([exact_t_cdf(-z, df), *(-density[k] / k for k in range(1, terms))])
