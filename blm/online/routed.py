"""Forecasts in which each row goes through one stream of a bank, and no other."""

import dataclasses

import numpy as np

from blm._backend.blas import dot
from blm._backend.memory import check_memory
from blm._common.typing import Array, Indices, Values
from blm._core import draw_normal, noise_mean
from blm._data.axes import ROWS
from blm._data.query import Query
from blm.distributions import Distribution, Normal, StudentT
from blm.distributions.inverse_gamma import draw_inverse_gamma


def paired(query: Query, streams: Indices) -> tuple[Query, Indices]:
    """Return rows, and a stream for each. One index serves all rows, and a bare row all indices."""
    if not streams.ndim:
        return query, np.full(query.m, streams)
    if query.bare and (repeated := query.take(np.zeros(len(streams), np.intp))):
        query, repeated.bare, repeated.axes = repeated, False, (ROWS,)
    check_one_each(streams, query.m)
    return query, np.ascontiguousarray(streams)


def check_one_each(streams: Indices, rows: int) -> None:
    """Raise unless the indices are one for all the rows, or one for each."""
    if streams.ndim and len(streams) != rows:
        raise ValueError(
            f"i must be one index, or one for each of the {rows} rows; got {len(streams)}"
        )


def dense_rows(query: Query) -> Array:
    """Return the rows of X as one contiguous matrix, which is the caller's if that will serve."""
    X, *others = query.arrays or ()
    if others or type(X) is not np.ndarray or X.ndim != 2:
        X = query.matrix()[0, :, query.intercept :]
    X = np.ascontiguousarray(X, np.float64)
    return X if X.flags.aligned else X.copy()


def predictive(
    streams: Indices, table: Array, squares: Array | None, noise: Values, *, known_noise: bool
) -> Distribution:
    """Return the distribution of what the core's ``_forecast_each`` found."""
    mean, spread, variance, df = table
    df, joint = None if known_noise else df, None
    if squares is not None:
        joint = _SharedStreams(streams.copy(), squares, mean, noise, variance, df)
    return (Normal if known_noise else StudentT)(mean, spread, noise, variance, df, joint)


@dataclasses.dataclass(frozen=True)
class _SharedStreams:
    """The `Joint` of rows that depend on each other through their stream's coefficients and σ².

    The roots of ``squares``, with their signs, are each row's loadings on standard normals.
    """

    streams: Indices
    squares: Array
    mean: Array
    noise: Values
    variance: Array
    df: Array | None

    def _loadings(self) -> Array:
        return np.copysign(np.sqrt(np.abs(self.squares)), self.squares)

    def cov(self) -> Array:
        m = len(self.mean)
        check_memory(2 * m * m, "the covariance matrix", "read std instead")
        loadings = self._loadings()
        cov = dot(loadings, loadings.T)
        cov[self.streams != self.streams[:, None]] = 0
        cov[np.diag_indices(m)] += self.noise
        noise_var = self.variance if self.df is None else noise_mean(self.variance, self.df)
        return np.multiply(cov, noise_var, out=cov, where=cov != 0)  # avoids 0 * inf

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        _, firsts, own = np.unique(self.streams, return_index=True, return_inverse=True)
        noise_var = self.variance[firsts]
        if self.df is not None:
            noise_var = draw_inverse_gamma(noise_var, self.df[firsts], count, rng)
        draws = np.sqrt(self.noise) * draw_normal(rng, (count, len(own)))
        for loadings in self._loadings().T:
            draws += loadings * draw_normal(rng, (count, len(firsts)))[:, own]
        return self.mean + np.sqrt(noise_var)[..., own] * draws

    def narrowed(self, rows: Indices, count: int) -> "_SharedStreams":
        """Return the dependence of some of the ``count`` rows."""
        fields = (getattr(self, field.name) for field in dataclasses.fields(self))
        return _SharedStreams(*(v[rows] if np.ndim(v) else v for v in fields))
