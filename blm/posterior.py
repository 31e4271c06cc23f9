"""The results of a fit: what all of them offer, and what an exact posterior adds."""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from numpy.typing import NDArray

from blm._backend.threads import check_workers
from blm._common.arguments import flag
from blm._common.typing import Array, Seed, Size, Values
from blm._core import generator_for
from blm._data.effects import Effects
from blm._data.margins import effect_query, means_query
from blm._data.query import coefficients
from blm._data.schema import Schema
from blm._data.term_positions import term_positions
from blm._solvers.responses import noise_covariance
from blm._solvers.solution import Draws
from blm._solvers.solved import Solved
from blm._stats import SufficientStats, add_rows
from blm._stats.sufficient import describe_size
from blm.checks.contours import outside_contour
from blm.checks.diagnosis import diagnose
from blm.checks.findings import Findings
from blm.checks.leave_one_out import loo
from blm.checks.sandwich import unknown_widths
from blm.checks.shrinkage import Shrinkage, shrinkage
from blm.distributions import Distribution
from blm.distributions.base import draw_shape, interval_level
from blm.errors import NotOfferedError
from blm.noise import Moderated, Noise, StreamNoise
from blm.priors import Prior
from blm.priors.base import check_prior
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
        return self._solved.ask(means_query(*self._margins(), frame, by, at, counts))

    def effect(self, frame: Any, column: str, *, counts: Any = None) -> Distribution:
        """Return the change in the prediction that a column makes, averaged over a frame's rows.

        For a number it is the slope, a scalar. For labels or booleans it is each sorted level but
        the baseline, less the baseline. The other arguments are those of `means`.
        """
        return self._solved.ask(effect_query(*self._margins(), frame, column, counts))

    def _margins(self) -> tuple[Schema, bool, tuple[Effects, ...]]:
        return self.stats.schema, self.intercept, getattr(self.stats.form, "effects", ())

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


class Posterior(BasePosterior):
    """The posterior of a linear model, as `blm.fit` returns it.

    It is immutable, and holds no rows unless they are fewer than the columns. With q coefficients,
    the intercept is the first.

    For a batch of B models, each result has a leading axis of B, and ``post[i]`` is one of them.

    A subclass is made from a fit's parts, as in ``Mine(post.stats, prior, post.intercept)``, and
    its `update` and its parts keep its class.
    """

    __slots__ = ()

    _needs_effects: ClassVar[bool] = False

    def __init__(
        self,
        stats: SufficientStats,
        prior: Prior,
        intercept: bool = True,
        workers: int | None = None,
    ) -> None:
        if not isinstance(stats, SufficientStats):
            raise TypeError(
                f"stats must be SufficientStats; got {type(stats).__name__}. For rows, use blm.fit"
            )
        options = check_prior(prior), flag(intercept, "intercept"), check_workers(workers)
        self._solved, self._coef = Solved(stats, *options), None

    @property
    def log_evidence(self) -> Values:
        """The log marginal likelihood. It raises where a slope's prior is flat."""
        if isinstance(noise := self._solved.noise_model, StreamNoise):
            noise.check_allows("log_evidence")
        return self._solved.solution.log_evidence()[self.stats.schema.batch.each]

    @property
    def noise_cov(self) -> Distribution:
        """The distribution of the noise covariance Σ of k responses, (k, k)."""
        return noise_covariance(self._solved.solution, self.stats)

    @property
    def population(self) -> Distribution | None:
        """Under `Pooled`, the distribution of the groups' mean μ, (q,); otherwise None."""
        if (population := self._solved.solution.population) is None:
            return None
        each = self.stats.schema.coefficients[self.intercept]
        return population.distribution(coefficients(each.q, self.intercept)).labelled(
            each.axes[-1:]
        )

    @property
    def noise_prior(self) -> Moderated | None:
        """Under `Moderated`, that noise with its ``df`` and ``noise_var``; otherwise None."""
        return self._solved.solution.noise_prior

    def _notes(self, level: float) -> list[str]:
        if (learnt := self.noise_prior) is None:
            return super()._notes(level)
        return [f"Noise prior: variance {learnt.noise_var:.4g}, degrees of freedom {learnt.df:.4g}"]

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
        missing: str = "raise",
    ) -> Self:
        """Return the posterior given the old rows and these, under the prior as first given.

        A vector ``X`` is one row, unless p is 1. The other arguments are those of `blm.fit`, and
        ``groups`` may bring new labels. After a formula, ``X`` is a frame that also holds ``y``.
        """
        solved = self._solved.allowing("update")
        rows = {"X": X, "y": y, "weights": weights, "counts": counts, "groups": groups}
        stats = add_rows(solved.stats, missing, solved.workers, **rows)
        updated = Solved(
            stats, solved.prior, solved.intercept, solved.workers, None, solved.noise_model
        )
        updated.warn_of_failures()
        return self._with(updated)

    def _with(self, solved: Solved) -> Self:
        """Return another result of this class, with any attributes that a subclass has set."""
        other = self.of(solved)
        for name, value in getattr(self, "__dict__", {}).items():
            if not hasattr(type(self), name):  # as a cached property is, which would be stale
                setattr(other, name, value)
        return other

    def __dir__(self) -> list[str]:
        members = ((name, getattr(type(self), name, None)) for name in super().__dir__())
        return [name for name, member in members if not isinstance(member, _Withdrawn)]

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.stats.schema.batch)

    def __getitem__(self, index: Any) -> Self:
        """Return one model by position, or a smaller batch for a slice, a mask or indices.

        One model with no proper posterior raises the error that its own fit would.
        """
        return self._with(self._solved.select(self.stats.schema.batch.positions(index)))

    def group(self, label: Any) -> Self:
        """Return the model of the group with this label."""
        return self[int(self.stats.schema.batch.locate([label])[0])]

    def stream(
        self,
        forget: float = 1.0,
        *,
        half_life: Any = None,
        noise_half_life: Any = None,
        noise: Any = None,
        drift: Any = None,
        timed: bool = False,
    ) -> Any:
        """Return a `Stream` that carries on from these rows, which all start at age 0.

        The keywords are those of `Stream`. In a timed one, the rows take the first new row's time.
        A batch gives a `StreamBank`, in the order of its models. Under `Pooled`, that has `prior`.
        """
        from blm.online.bank import StreamBank  # these are built on this class
        from blm.online.stream import Stream

        return (StreamBank if self.stats.schema.model_axes else Stream).after(
            self._solved.allowing("stream"),
            forget,
            half_life=half_life,
            noise_half_life=noise_half_life,
            noise=noise,
            drift=drift,
            timed=timed,
        )

    def shrinkage(self) -> Shrinkage:
        """Return the directions of the slopes, and the share of least squares kept along each.

        A tuned prior is held at `prior`. See `Shrinkage` for the shapes.
        """
        return shrinkage(self._solved.allowing("shrinkage"))

    def loo(
        self, X: Any, y: Any = None, *, weights: Any = None, counts: Any = None, groups: Any = None
    ) -> Distribution:
        """Return the exact predictive of each fitted row from all the others, in the shape of y.

        The arguments must be those of the fit. The prior's covariance is held as `prior` has it on
        all the rows, and σ² is estimated again. A row with a missing value gives NaN. After a
        formula, ``X`` is the frame and ``y`` is left out.
        """
        solved = self._solved.allowing("loo")
        return loo(solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def diagnose(
        self,
        X: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
    ) -> Findings:
        """Return what is wrong with the model, in plain words with remedies: often nothing.

        With the fitted rows, as `loo` takes them, it also checks curvature, spread, serial
        correlation, outliers, leverage and calibration. The result is a list of `str`, each with a
        ``kind``, and its ``unchecked`` says what could not be checked.
        """
        return diagnose(self._solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes."""
        prior, noise = self._solved.prior.state(), self._solved.noise_model
        state = {"stats": self.stats.state(), "prior": prior, "intercept": self.intercept}
        return state | ({"noise": noise.state()} if noise else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `state`."""
        stats, prior = SufficientStats.from_state(state["stats"]), Prior.from_state(state["prior"])
        if cls._needs_effects and "effects" not in state["stats"]:
            raise ValueError("expected the statistics of a formula with effects")
        intercept, noise = flag(state["intercept"], "intercept"), state.get("noise")
        return cls.of(Solved(stats, prior, intercept, noise_model=Noise.from_state(noise)))

    def _copy_of(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)


class _Withdrawn(property):
    """A member that `dir` leaves out."""


def not_offered(name: str, advice: str) -> Any:
    """Return a property that takes a member away from a subclass of `Posterior`."""

    def refuse(post: Posterior) -> NoReturn:
        raise NotOfferedError(f"{type(post).__name__} has no {name}: {advice}")

    return _Withdrawn(refuse, doc=f"Not offered: {advice}.")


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
