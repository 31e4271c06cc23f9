"""What every posterior offers, whether it is exact, sampled or an average of models."""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from numpy.typing import NDArray

from blm._common.arguments import flag
from blm._common.typing import Array, Seed, Size, Values
from blm._core import generator_for
from blm._data.effects import Effects
from blm._data.schema import Schema
from blm._data.term_positions import term_positions
from blm._solvers.solution import Draws
from blm._solvers.solved import Solved
from blm._stats import SufficientStats
from blm._stats.sufficient import describe_size
from blm.distributions import Distribution
from blm.distributions.base import draw_shape, interval_level
from blm.errors import NotOfferedError
from blm.summary import Summary, coefficient_table, summarize_posterior


class BasePosterior:
    """What every posterior offers, however it was found.

    It is immutable. With q coefficients, the intercept is the first.
    """

    __slots__ = ("_coef", "_solved")

    _solved: Solved
    _coef: Distribution | None

    @classmethod
    def of(cls, solved: Solved) -> Self:
        """Return the result that shows a solution, which may be another result's `solved`."""
        self = object.__new__(cls)
        self._solved, self._coef = solved, None
        return self

    @property
    def solved(self) -> Solved:
        """The numbers behind this result, for code that extends blm."""
        return self._solved

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return list(self.stats.schema.terms(self.intercept))

    @property
    def n(self) -> Values:
        """The rows counted."""
        return self.stats.n

    @property
    def stats(self) -> SufficientStats:
        """The sufficient statistics of the rows."""
        return self._solved.stats

    @property
    def intercept(self) -> bool:
        """Whether the first coefficient is an intercept."""
        return self._solved.intercept

    @property
    def formula(self) -> str | None:
        """The formula that the model was fitted with, if any."""
        formula = self.stats.schema.formula
        return None if formula is None else formula.text

    @property
    def groups(self) -> NDArray[Any] | None:
        """The sorted labels of the groups, one for each model; None without ``groups=``."""
        return self.stats.groups

    @property
    def ok(self) -> Values:
        """Whether each model has a proper posterior. The results of the others are NaN."""
        return self._solved.solution.ok[self.stats.schema.batch.each]

    @property
    def prior(self) -> Any:
        """The prior, with any values that the data chose filled in."""
        return self._solved.walked_from or self._solved.tuned_prior()

    @property
    def coef(self) -> Distribution:
        """The distribution of the coefficients, (q,), with σ² integrated out."""
        if self._coef is None:
            solved = self._solved
            self._coef = solved.solution.distribution(
                query := solved.stats.schema.coefficients[solved.intercept]
            ).labelled(query.axes)
        return self._coef

    @property
    def noise_var(self) -> Distribution:
        """The distribution of σ², which is a point where it is known."""
        schema = self._solved.stats.schema
        return self._solved.solution.noise_var(schema.batch.each).labelled(schema.model_axes)

    @property
    def hyper(self) -> Distribution | None:
        """The distribution of the prior's scale; None unless that has a hyperprior."""
        schema = self.stats.schema
        hyper = self._solved.solution.hyper(schema.batch.each)
        return hyper and hyper.labelled(schema.model_axes)

    def predict(
        self, X: Any, *, noise: bool = True, weights: Any = None, groups: Any = None
    ) -> Distribution:
        """Return the distribution of the responses at new rows.

        Parameters
        ----------
        X : array-like of shape (m, p)
            A vector is one row, and gives scalars, unless p is 1. A row with a missing value
            gives NaN. A stack also takes (B, m, p). A frame is matched by column name.
        noise : bool
            Whether to predict new responses, or only their mean.
        weights : float or array-like of shape (m,), optional
            The precisions of the new rows. If the fit's came from a column, the default is that
            column of ``X``.
        groups : label, or array-like of shape (m,)
            The group of each row, if the fit had groups. If those came from a column, the
            default is that column of ``X``. Under `Pooled`, an unseen label is a new group.

        Returns
        -------
        Distribution
            Of shape (m,); (B, m) for a stack, and (m, k) for k responses. If X is a Dask
            collection, each result is a Dask array.
        """
        if noise is not True:
            noise = flag(noise, "noise")
        solved = self._solved
        schema = solved.stats.schema
        if weights is None and groups is None and schema.takes_plain_rows:
            quick = solved.solution.predict_plain(X, noise)
            if quick is not None:
                return quick
            if small := schema.small_frame(X):
                rows, axes = small
                quick = solved.solution.predict_plain(rows, noise)
                return (quick or solved.predict(rows, noise=noise)).labelled(axes)
        return schema.predict_by(partial(_predict, self, noise=noise), X, weights, groups)

    def contrast(self, L: Any) -> Distribution:
        """Return the distribution of ``L @ coef``, for L of shape (m, q) or (q,).

        A frame, a pandas Series or a mapping is matched to `names`, with zero for those it lacks.
        """
        return self._solved.ask(self.stats.schema.read_contrast(L, self.intercept))

    def means(self, frame: Any, by: Any, *, at: Any = None, counts: Any = None) -> Distribution:
        """Return the mean prediction over a frame's rows, with all of them set to each level.

        Parameters
        ----------
        frame : frame or mapping
            The rows to average over. Those that lack another of the model's columns are left out.
        by : str, or list of str
            The column to set. A list gives every combination, labelled by tuples.
        at : array-like, or mapping from column to array-like, optional
            The values to set, in order. By default they are the sorted levels of the fit, or else
            the distinct values in the frame.
        counts : array-like or str, optional
            The weight of each row in the average. If the fit's came from a column, the default is
            that column.

        Returns
        -------
        Distribution
            Joint, without noise, and of shape (levels,). In a batch it is (B, levels), and each
            model is averaged over all the rows.
        """
        from blm._data.margins import means_query

        return self._solved.ask(means_query(*self._margins(), frame, by, at, counts))

    def effect(self, frame: Any, column: str, *, counts: Any = None) -> Distribution:
        """Return the change in the prediction that a column makes, averaged over a frame's rows.

        For a number it is the slope, a scalar. For labels or booleans it is each sorted level but
        the baseline, less the baseline. The other arguments are those of `means`.
        """
        from blm._data.margins import effect_query

        return self._solved.ask(effect_query(*self._margins(), frame, column, counts))

    def _margins(self) -> tuple[Schema, bool, tuple[Effects, ...]]:
        return self.stats.schema, self.intercept, self.stats.form.effects

    def sample(self, size: Size = None, *, rng: Seed = None) -> Draws:
        """Return joint draws ``(coef, noise_var)``, with the axes of ``size`` first."""
        solved = self._solved
        shape = draw_shape(size, solved.solution.coef.size)
        coef, noise_var = solved.solution.draw_jointly(math.prod(shape), generator_for(rng))
        shape += solved.stats.schema.batch.shape
        return Draws(coef.reshape(shape + coef.shape[2:]), noise_var.reshape(shape)[()])

    def test(self, terms: Any) -> Values:
        """Return the probability outside the posterior's contour through zero, for each model.

        ``terms`` is a coefficient, a term of the formula with all its columns, or a list of those.
        Under `Flat` this is the p of the F test that all of them are zero.
        """
        from blm.checks.contours import outside_contour

        positions = term_positions(self.stats.schema, self.intercept, terms)
        return outside_contour(self._solved, positions)

    def summary(self, level: float = 0.95, terms: Any = None) -> Summary:
        """Return a table of the coefficients, with central intervals at ``level``.

        ``terms`` picks some of them, as in `test`.
        """
        level = interval_level(level)
        return summarize_posterior(self, level, terms, self._notes(level), self._columns())

    def _repr_html_(self) -> str:
        brief = summarize_posterior(
            self, 0.95, None, self._notes(0.95), self._columns(), brief=True
        )
        return brief.to_html()

    def _columns(self) -> dict[str, Array]:
        """Return further columns for the table of coefficients."""
        return {}

    def _notes(self, level: float) -> list[str]:
        """Return further lines for the heading of the summary."""
        if self._solved.noise_model is None:
            return []
        from blm.checks.sandwich import unknown_widths

        return list(unknown_widths(self._solved))

    def to_pandas(self, level: float = 0.95) -> Any:
        """Return the columns ``mean``, ``std``, ``lower`` and ``upper``, indexed by term.

        In a batch the index has the model, response or group first.
        """
        return coefficient_table(self, level, None, self._columns()).bare().to_pandas()

    def to_polars(self, level: float = 0.95) -> Any:
        """Return the table of `to_pandas` as a Polars frame, with the labels as first columns."""
        return coefficient_table(self, level, None, self._columns()).bare().to_polars()

    def _copy_of(self) -> tuple[Any, ...]:
        """Return a function and its arguments that make this result again."""
        return self.of, (self._solved,)

    def __reduce__(self) -> tuple[Any, ...]:
        return *self._copy_of(), getattr(self, "__dict__", None)  # a subclass may have attributes

    def __repr__(self) -> str:
        prior = self._solved.walked_from or self._solved.prior
        return f"{type(self).__name__}({describe_size(self.stats)}, prior={prior!r})"


def _predict(post: BasePosterior, *rows: Any, **options: Any) -> Distribution:
    """Dask sends its workers this and the posterior, which pickles smaller than its solution."""
    return post.solved.predict(*rows, **options)


class PartialPosterior(BasePosterior):
    """A posterior that lacks some members of `Posterior`, and says what to do in their place."""

    __slots__ = ()

    #: The advice for each member that is lacking.
    _instead: ClassVar[Mapping[str, str]]

    if not TYPE_CHECKING:  # so that type checkers still know which members there are

        def __getattr__(self, name: str) -> NoReturn:
            if name in self._instead:
                advice = self._instead[name]
                raise NotOfferedError(f"a {type(self).__name__} has no {name}: {advice}")
            return object.__getattribute__(self, name)


#: The advice of a posterior that no one Gaussian prior describes.
WITHOUT_CHECKS = dict.fromkeys(
    ("loo", "diagnose", "shrinkage"), "that needs one Gaussian prior; check a model from blm.fit"
)
