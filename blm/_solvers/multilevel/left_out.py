"""Each row's predictive from the other rows of a multilevel model."""

from typing import Any, NoReturn

import numpy as np
from scipy import special

from blm._backend.blas import vecdot
from blm._common.typing import Array, Indices, Values
from blm._data.query import Query
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader, QuerySource
from blm.distributions import Distribution
from blm.distributions.mixture import Mixture
from blm.distributions.nodes import GivenNodes, mean_of_scaled, pick
from blm.distributions.standard_t import t_logpdf


class LeftOutSolution(MixtureSolution):
    """A mixture without each row in turn, for the query of the fitted rows.

    At a node the row comes out in closed form. Dividing the node's weight by the row's density
    there takes it out of the variances' posterior too. ``query.noise`` is 1 / weight, and
    ``shares`` (n,) is how much of a count each row gives up.
    """

    holds_rows = True

    def __init__(self, whole: MixtureSolution, y: Array, shares: Array) -> None:
        self._whole, self._y, self._shares, self.coef = whole, y, shares, whole.coef
        weights, noise, _ = whole.nodes.table(np.zeros(1, np.intp))
        self.nodes, self.workers = GivenNodes(weights, noise, whole.df - 1), whole.workers

    def block_length(self, query: Query) -> int:
        return self._whole.block_length(query)

    def parts(self, query: Query) -> PartsReader:
        read, df = self._whole.parts(query), self._whole.df[0]
        variances = np.broadcast_to(query.noise, (1, query.m))[0]

        def parts(rows: Indices) -> Parts:
            weights, means, squares, noise = read(rows)
            shares, own = self._shares[rows, None], variances[rows, None]
            residuals = np.nan_to_num(self._y[rows, None]) - means
            with np.errstate(divide="ignore", invalid="ignore"):
                leverage = shares * squares / (noise * own)
                rest = np.where(leverage < 1 - 1e-12, 1 - leverage, np.nan)
                squares = squares / (noise * rest)
                if np.isfinite(df):
                    noise = np.maximum(df * noise - shares * residuals**2 / (own * rest), 0)
                    noise = noise / (df - shares)
                squares *= noise
                scales = np.sqrt(squares + noise * own / shares)
                logs = t_logpdf(residuals / rest / scales, np.array(df - 1)) - np.log(scales)
                logs = np.log(weights) - np.where(shares > 0, logs, 0)
            # A node at which the row alone decides its fit has lost its digits, and has no weight.
            moves = residuals * leverage / rest
            if (lost := np.isnan(logs)).any():
                lost &= ~lost.all(axis=1, keepdims=True)
                logs[lost], moves[lost], squares[lost] = -np.inf, 0, 0
                noise = np.where(lost, 1, noise)
            return Parts(special.softmax(logs, axis=1), means - moves, squares, noise)

        return parts

    def distribution(self, query: Query) -> Distribution:
        def read(parts: Parts, df: Array) -> tuple[Array, ...]:
            return *parts.moments(df), mean_of_scaled(vecdot(parts.weights, parts.noise), df)

        mean, variance, noise = self.summaries(query, read, 3)
        return Mixture(query.arrange(mean), _Source(self, query, mean, variance, noise))

    def covariance(self, query: Query) -> Array:
        return self.moments(query)[1][..., None] * np.eye(query.m)

    def coef_given(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError  # each row has coefficients of its own

    log_evidence = coef_given


class _Source(QuerySource):
    """Rows are independent, and each has a σ² of its own."""

    __slots__ = ("_noise",)

    def __init__(
        self, solution: MixtureSolution, query: Query, mean: Array, variance: Array, noise: Array
    ) -> None:
        super().__init__(solution, query, mean, variance)
        self._noise = noise

    def _for(self, query: Query, mean: Array) -> None:
        """The solution serves only the query of all the fitted rows."""

    def noise_var(self) -> Values:
        return self._query.arrange(self._noise * self._query.noise)

    def cov(self) -> Array:
        cov = super().cov()
        np.fill_diagonal(cov, self.mean_var() + self.noise_var())
        return cov

    def draw(
        self, count: int, rng: np.random.Generator, noise_rng: np.random.Generator | None = None
    ) -> Array:
        _, step, take = self.components()
        draws = np.empty((count, self._query.m))
        for rows in self._query.element_blocks(step):
            weights, means, scales, df = take(rows)
            at = np.arange(len(rows)), pick(weights, rng.random((count, len(rows))))
            draws[:, rows] = means[at] + scales[at] * rng.standard_t(
                np.minimum(df, 1e30), at[1].shape
            )
        return draws
