"""What a scan returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.lazy import lazy
from blm._common.typing import Array
from blm._common.words import extent
from blm._data.axes import Axes
from blm._data.names import Names, default_names
from blm.distributions import StudentT
from blm.distributions.base import table_columns
from blm.scanning.null_model import Slopes
from blm.summary import POSITIVE, Summary


class Scan:
    """The fits of each candidate beside the same covariates, as `blm.scan` returns them.

    Results have shape (m,), or (m, k) for k responses. They are NaN where there is no posterior.
    """

    def __init__(self, slopes: Slopes, covariates: int, axes: Axes) -> None:
        self._slopes, self._covariates, self._axes = slopes, covariates, axes

    @lazy
    def names(self) -> Names:
        """The names of the candidates."""
        return self._axes[0].labels or default_names(len(self))

    @property
    def coef(self) -> StudentT:
        """The distribution of each candidate's slope under `Flat`. Draws are independent."""
        mean, scale, _ = self._slopes
        # The scale's square is the spread times the variance. Split so, it cannot overflow.
        return StudentT(mean.copy(), scale, 0.0, scale, self._df()).labelled(self._axes)

    @property
    def log_bayes_factor(self) -> Array:
        """The log Bayes factor for each candidate against leaving it out.

        Its slope has a g-prior with g = n, and the covariates are flat in both models. It is NaN
        for a response that the covariates alone fit exactly.
        """
        (mean, scale, n), df = self._slopes, self._df()
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            explained = 1 / (1 + df * np.square(scale / mean))  # the partial R²
            return -0.5 * (np.log1p(n) + (df + 1) * np.log1p(-explained * n / (1 + n)))

    @property
    def ok(self) -> NDArray[np.bool_]:
        """Whether each candidate has a posterior for every response, in shape (m,).

        One that is constant, is collinear with the covariates, or has too few rows has none.
        """
        failed: Any = np.isnan(self._slopes.mean)
        return ~(failed.any(axis=1) if failed.ndim == 2 else failed)

    @property
    def n(self) -> NDArray[np.int64]:
        """The number of rows in each fit."""
        return self._slopes.n.astype(np.int64)

    def _df(self) -> Array:
        mean, _, n = self._slopes
        return np.where(np.isnan(mean), np.nan, n - self._covariates - 2)

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table with a row for each fit, in the order of the candidates."""
        coef, n = self.coef, self.n
        failed = np.count_nonzero(~self.ok)
        heading = [
            f"Candidates: {len(self):,}" + f" ({failed:,} with no posterior)" * int(failed > 0),
            f"Covariates: {self._covariates:,}, and an intercept",
            f"Rows: {extent(n)}",
            "Prior: flat, and for the Bayes factors a g-prior with g = n",
            f"Intervals: {100 * level:g}%",
        ]
        index = {axis.kind: axis.keys(size) for axis, size in zip(coef.axes, n.shape, strict=True)}
        extras = {POSITIVE: coef.sf(0.0), "log_bayes_factor": self.log_bayes_factor}
        return Summary(heading, index, table_columns(coef, level) | extras)

    def to_pandas(self, level: float = 0.95) -> Any:
        """Return the table of `summary` as a `pandas.DataFrame`, with the column ``n`` too."""
        return self.summary(level).to_pandas().assign(n=self.n.ravel())

    def __len__(self) -> int:
        return len(self._slopes.mean)

    def __repr__(self) -> str:
        return f"<Scan of {len(self):,} candidates, {np.count_nonzero(self.ok):,} ok>"
