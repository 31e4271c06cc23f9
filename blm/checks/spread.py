"""Tests of whether the noise has one variance."""

from typing import NamedTuple

import numpy as np
from scipy import special

from blm._backend.blas import dot
from blm._common.typing import Array, Indices
from blm.checks.residuals import Residuals

#: A pattern matters if it explains this share of the variance of the residuals' sizes.
_LEAST_SHARE = 0.015
#: Two standard errors disagree if one is this many times the other.
_MOST_ERROR_RATIO = 1.2
#: Squared residuals are capped at this many times their mean, lest one make its group seem noisy.
_MOST_SQUARE = 9


def ranks(values: Array, weights: Array) -> Array:
    """Return the share of the weight below each value, with half of that at it."""
    is_dummy = ((values == 0) | (values == 1)).all()  # which spares most columns of factors a sort
    places = values.astype(np.intp) if is_dummy else np.unique(values, return_inverse=True)[1]
    mass = np.bincount(places, weights)
    return ((mass.cumsum() - mass / 2) / mass.sum())[places]


class Sizes:
    """The sizes of the residuals, as scores that are nearly standard Normal whatever the noise.

    They come from ranks, so an outlier or a heavy tail is not taken for a changing spread.
    ``inflation`` is how many times dependent rows inflate the variance of their sums.
    """

    def __init__(self, residuals: Residuals, inflation: float = 1) -> None:
        self._squares = np.nan_to_num(residuals.standardized) ** 2
        free = (1 - residuals.leverage) * ~np.isnan(residuals.standardized)
        self._weights = weights = np.maximum(free, 1e-12) * residuals.counts
        # The cube root of a chi-squared is close to Normal.
        above = 1 - ranks(self._squares.round(12), weights)
        scores = np.cbrt(special.ndtri(above / 2 + 1e-16) ** 2)
        scores -= np.average(scores, weights=weights)
        self._terms = weights * scores / np.sqrt(max(np.average(scores**2, weights=weights), 1e-9))
        # A row's squared correlations with all the rows sum to 1 / (1 - leverage) at most.
        self._variances = inflation * weights * residuals.counts

    def along(self, x: Array) -> float:
        """Return the p of a rise, a fall or a bulge along x, or 1 for one too small to matter."""
        place, tail = ranks(x, self._weights) - 0.5, 1.0
        for shape in (place, place**2):
            shape = shape - np.average(shape, weights=self._weights)
            square, size = dot(shape, self._terms) ** 2, dot(shape**2, self._weights)
            if size > 1e-9 and square > _LEAST_SHARE * size * self._weights.sum():
                tail = min(tail, 2 * special.chdtrc(1, square / dot(shape**2, self._variances)))
        return tail

    def among(self, codes: Indices) -> float:
        """Return the p of differences among groups; or 1 if they are too small to matter."""
        return 2 * min(self._ranks_among(codes), self._bartlett(codes))

    def _bartlett(self, codes: Indices) -> float:
        """The likelihood ratio, which sees a few noisy groups that ranks would miss."""
        mass = np.bincount(codes, self._weights)
        df = mass**2 / np.maximum(np.bincount(codes, self._variances), 1e-30)
        if np.count_nonzero(seen := df >= 2) < 2:
            return 1.0
        squares = self._squares
        for _ in range(3):  # since an outlier inflates the mean that sets its own cap
            mean = np.average(squares, weights=self._weights)
            squares = np.clip(self._squares, 1e-4 * mean, _MOST_SQUARE * mean)
        sums = np.bincount(codes, self._weights * squares)
        df, variances = df[seen], sums[seen] / mass[seen]
        ratios = variances / np.average(variances, weights=df)
        total = (df * (ratios - 1 - np.log(ratios)) / (1 + 1 / (3 * df))).sum()
        matters = total - len(df) > 2 * _LEAST_SHARE * df.sum()
        return special.chdtrc(len(df) - 1, total) if matters else 1.0

    def _ranks_among(self, codes: Indices) -> float:
        sums, variances = np.bincount(codes, self._terms), np.bincount(codes, self._variances)
        seen = variances > 1e-6
        total, df = (sums[seen] ** 2 / variances[seen]).sum(), np.count_nonzero(seen) - 1
        matters = df > 0 and total - df > _LEAST_SHARE * self._weights.sum()
        return special.chdtrc(df, total) if matters else 1.0

    def extremes(self, codes: Indices) -> tuple[int, int, float]:
        """Return the noisiest and the quietest of the larger groups, and the ratio of their sds."""
        mass = np.bincount(codes, self._weights)
        large = np.flatnonzero(mass >= min(3, np.sort(mass)[-2:][0]))
        variances = np.bincount(codes, self._weights * self._squares)[large] / mass[large]
        ratio = np.sqrt(variances.max() / max(variances.min(), 1e-12 * variances.max()))
        return large[variances.argmax()], large[variances.argmin()], ratio

    def ratio_along(self, x: Array) -> float:
        """Return the largest ratio of sds among the thirds of the rows, in order of x."""
        thirds = (3 * ranks(x, self._weights)).astype(np.intp)
        return self.extremes(np.unique(thirds, return_inverse=True)[1])[2]


class Disagreement(NamedTuple):
    """A slope's sandwich standard error over its classical one, and the p of that."""

    tail: float
    ratio: float
    column: int


def disagreement(residuals: Residuals, column: int, inflation: float) -> Disagreement:
    """Compare the two standard errors of one slope of a least-squares fit."""
    assert residuals.span is not None
    counts, errors, own = residuals.counts, residuals.errors, residuals.standardized
    shares = residuals.span.influence(column) ** 2
    if not shares.any() or shares[np.isnan(own)].sum() > 1e-6 * shares.sum():
        return Disagreement(1, 1, column)
    shares, own, n = shares / shares.sum(), np.nan_to_num(own) ** 2, len(own)
    fitted = residuals.leverage.sum()
    if residuals.span.dummies is None:  # HC3
        squares = errors**2 / counts / np.maximum(1 - residuals.leverage / counts, 1e-6) ** 2
    else:  # HC1
        squares = errors**2 / counts * counts.sum() / (counts.sum() - fitted)
    ratio = np.sqrt(dot(shares, squares) * max(counts.sum() - fitted, 0) / dot(errors, errors))

    # With equal noise, a weighted mean of the squares is close to a chi-squared that has its first
    # three moments. Outliers are left out, since they are a finding of their own.
    for _ in range(2):
        kept = own < (2 * np.log(n) + 12) * np.average(own, weights=counts)
        own, shares, counts = own[kept], shares[kept], counts[kept]
        if not (own.any() and shares.any()):
            return Disagreement(1, ratio, column)
    shares /= shares.sum()
    gap = dot(shares, own) / np.average(own, weights=counts) - 1
    second, third = dot(shares, shares), dot(shares * shares, shares)
    df = second**3 / third**2
    variance = (second + dot(counts, counts) / counts.sum() ** 2) * inflation * n / residuals.df
    value = df + gap * np.sqrt(df / variance)
    if ratio > _MOST_ERROR_RATIO:
        tail = special.chdtrc(df, max(value, 0))
    elif ratio < 1 / _MOST_ERROR_RATIO:  # the lower tail is lighter than a Normal's
        tail = special.ndtr(gap / np.sqrt(2 * variance))
    else:
        tail = 1.0
    return Disagreement(2 * tail, ratio, column)
