"""What is left of the rows once their factors are absorbed, and the way back to predictions."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use
from numpy.typing import NDArray

from blm._common.typing import Array, Indices
from blm._data.effects import Effects, LevelSums
from blm._data.groups import Groups
from blm._data.query import Query
from blm._data.schema import Schema
from blm._solvers.absorbed.dummies import Dummies
from blm._stats import SufficientStats
from blm._stats.effects import EffectsForm
from blm._stats.forms import TriangleForm, WideForm
from blm.errors import ImproperPosteriorError
from blm.priors import Prior

#: What is left of a column is rounding if its squares are under these shares of the column's own,
#: about its mean and about zero.
_LEFT_OF_CENTRED, _LEFT_OF_WHOLE = 1e-19, 1e-30


class Asked(NamedTuple):
    """Functions as ``slopes`` of the within model, plus ``offset``, plus errors at some levels.

    ``offset`` is NaN where a row has a missing value. ``codes`` is empty if no level takes part.
    """

    slopes: Query
    offset: Array
    codes: list[Indices]


class Within:
    """The residuals of X and y on the factors' dummies, whose slopes are those of the whole model.

    Attributes
    ----------
    stats : SufficientStats
        Those of the residuals. An intercept stands for one of the independent dummies, and each of
        the others has taken a row off the count.
    rows : KeptRows
        The residuals themselves, in the order of the fitted rows, with the tally of `stats`.
    dummies : Dummies
    factors : tuple of Effects
    """

    def __init__(self, form: EffectsForm, schema: Schema, prior: Prior) -> None:
        rows, self.factors, names = form.rows, form.effects, schema.names or ()
        flat = prior.flat_terms(schema.p, schema.names, True)
        if not flat[0]:
            raise ValueError(
                "absorbed effects take the place of the intercept, so it can have no prior; give "
                f"the prior for the {schema.p} slopes alone"
            )
        if not len(rows.Y):
            raise ImproperPosteriorError("no proper posterior: there are no rows to fit")
        self._weights = rows.weights
        self.dummies = Dummies([_groups(part).codes for part in self.factors], rows.weights)
        self._check_rows(rows.tally[0], int(flat[1:].sum()), prior)

        self._means = form.means()[0]
        left, self._effects, squares, left_squares = self.dummies.absorb(
            [*rows.X.T, *rows.Y.T], self._means
        )
        floors = _LEFT_OF_CENTRED * squares + _LEFT_OF_WHOLE * self._means**2 * rows.weights.sum()
        is_gone = left_squares <= floors
        for j in np.flatnonzero(is_gone[:-1]):
            by = self._absorbers(rows.X[:, j] - self._means[j], floors[j])
            raise ImproperPosteriorError(
                f"no proper posterior: the column {names[j]!r} is absorbed by {_listed(by)}, since "
                + (
                    "it is constant within each level"
                    if len(by) == 1
                    else "their effects sum to it"
                )
                + ". Drop the column, or do not absorb what explains it"
            )
        if is_gone[-1]:
            left[-1] = 0

        tally = rows.tally - [self.dummies.rank - 1, 0, 0]
        self.rows = rows._replace(X=left[:-1].T, Y=left[-1:].T, tally=tally)
        triangles = WideForm(self.rows).triangles
        if flat.all() and (spent := triangles.pivots[0, 1:-1] <= floors[:-1]).any():
            raise ImproperPosteriorError(
                f"no proper posterior: the column {names[spent.argmax()]!r} is collinear with "
                f"earlier ones and the effects of {_listed(self.factors)}. Drop the columns that "
                "add nothing, or use a prior that shrinks, such as Ridge()"
            )
        self.stats = SufficientStats(TriangleForm(triangles), Schema(schema.p, schema.names))

    def _check_rows(self, n: float, flat: int, prior: Prior) -> None:
        rank, noise = self.dummies.rank, prior.noise
        if n < rank or (n <= rank + flat and not noise.is_proper):
            raise ImproperPosteriorError(
                f"no proper posterior: too few rows. The effects of {_listed(self.factors)} take "
                f"up {rank:,} and the slopes with a flat prior {flat}, and the noise needs more; "
                f"got {n:,g}. Absorb fewer levels, or let them vary, as in (1 | g)"
            )

    def _absorbers(self, column: Array, floor: float) -> tuple[Effects, ...]:
        """Return the fewest factors that leave nothing of a column."""
        for count in range(1, len(self.factors)):
            for some in itertools.combinations(self.factors, count):
                dummies = Dummies([_groups(part).codes for part in some], self._weights)
                if dummies.absorb([column]).left_squares[0] <= floor:
                    return some
        return self.factors

    def log_volume(self) -> float:
        """Return what the dummies add to the log evidence of `stats`, in place of its intercept."""
        return (np.log(self._weights.sum()) - self.dummies.log_determinant()) / 2

    def read(self, query: Query) -> Asked:
        """Return a query's functions in terms of the within model."""
        query.reject_infinite()
        rows, offset = query.matrix()[0], np.zeros(query.m)
        codes: list[Any] = []
        if query.ones:
            codes, is_whole = self._levels(query.effects)
            fitted = self.dummies.at(codes, self._effects)
            rows = rows - self._means[:-1] - fitted[:, :-1]
            offset = np.where(is_whole, self._means[-1] + fitted[:, -1], np.nan)
            rows[~is_whole] = np.nan
        elif any(part.weights.size for part in query.level_sums):
            codes = self._shares(query.level_sums)
            fitted = self.dummies.at(codes, self._effects)
            fitted += np.outer(np.round(codes[0].sum(axis=1)), self._means)  # 1, or 0 for a change
            rows, offset = rows - fitted[:, :-1], fitted[:, -1]
        rows = np.column_stack([np.zeros(query.m), rows])
        return Asked(Query((rows,), query.q + 1, True), offset, codes)

    def _levels(self, asked: tuple[Effects, ...]) -> tuple[list[Indices], NDArray[np.bool_]]:
        """Return the rows' codes, and whether each has them all. The others get a fitted row's."""
        if not asked:
            raise TypeError(f"X must be a frame that has the levels of {_listed(self.factors)}")
        codes = []
        for ours, theirs in zip(self.factors, map(_groups, asked), strict=True):
            codes.append(places := ours.positions_of(theirs))
            if (unseen := places >= len(_groups(ours).labels)).any():
                label = theirs.labels[theirs.codes[[unseen.argmax()]]].tolist()[0]
                raise _unseen(label, ours)
        is_whole = np.min(codes, axis=0) >= 0
        pairs = zip(codes, self.factors, strict=True)
        codes = [np.where(is_whole, part, _groups(ours).codes[0]) for part, ours in pairs]
        if not (known := self.dummies.is_determined(codes)).all():
            raise ValueError(
                f"the fitted rows do not link the levels of {_listed(self.factors)} that row "
                f"{known.argmin()} has, so the sum of their effects is unknown; leave that row out"
            )
        return codes, is_whole

    def _shares(self, asked: tuple[LevelSums, ...]) -> list[Any]:
        """Return the weight of each fitted level in some averages, as `Dummies` takes them."""
        shares = []
        for ours, theirs, size in zip(self.factors, asked, self.dummies.sizes, strict=True):
            table = theirs.weights.tocoo()
            places = theirs.positions_in(ours)[table.col]
            if (unseen := places >= size).any():
                raise _unseen(theirs.labels[table.col[unseen]].tolist()[0], ours)
            entries = table.data, (table.row, places)
            shares.append(scipy.sparse.csr_array(entries, shape=(table.shape[0], size)))
        if not self.dummies.is_determined(shares).all():
            raise ValueError(
                f"the fitted rows do not link all the levels of {_listed(self.factors)} that are "
                "averaged over, so the sum of their effects is unknown"
            )
        return shares

    def variances(self, asked: Asked) -> Array:
        """Return the variances that the effects add to the functions, over σ²."""
        return self.dummies.variances(asked.codes) if asked.codes else np.zeros(len(asked.offset))


def _unseen(label: Any, factor: Effects) -> ValueError:
    return ValueError(
        f"the level {label!r} of {factor.name!r} was not in the fit, so its absorbed "
        f"effect is unknown; to predict new levels, fit (1 | {factor.name}) instead"
    )


def _groups(part: Effects) -> Groups:
    assert part.groups is not None
    return part.groups


def _listed(factors: tuple[Effects, ...]) -> str:
    return " and ".join(repr(part.name) for part in factors)
