"""The result of a fit."""

import math
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from blm._backend.range import beyond_range, in_range
from blm._common.arguments import flag, position_in
from blm._common.typing import Seed, Size, Values
from blm._core import generator_for
from blm._data.axes import Axis
from blm._data.blocks import has_lazy_rows
from blm._data.contrasts import contrast_rows
from blm._data.lazy_predictive import LazyPredictive
from blm._data.query import Query, coefficients
from blm._solvers.base import Draws, Solution
from blm._stats import SufficientStats
from blm._stats.more import add_rows
from blm.checks.diagnosis import diagnose
from blm.checks.findings import Finding
from blm.checks.leave_one_out import loo
from blm.checks.shrinkage import Shrinkage, shrinkage
from blm.distributions import Distribution
from blm.distributions.base import draw_shape
from blm.distributions.mean_only import MeanOnly
from blm.errors import ImproperPosteriorError, ImproperPosteriorWarning
from blm.priors import Prior
from blm.summary import Summary, summarize_posterior

if TYPE_CHECKING:
    from blm.online.stream import Stream


class Posterior:
    """The posterior of a linear model, as `blm.fit` returns it.

    It is immutable, and holds no rows unless they are fewer than the columns. With q coefficients,
    the intercept is the first.

    For a batch of B models, each result has a leading axis of B, and ``post[i]`` is one of them.
    """

    __slots__ = ("_coef", "_intercept", "_models", "_prior", "_solution", "_stats", "_workers")

    def __init__(
        self,
        stats: SufficientStats,
        prior: Prior,
        intercept: bool,
        workers: int | None = None,
        solution: Solution | None = None,
    ) -> None:
        if stats.schema.names is not None:
            intercept = stats.schema.settle_intercept(intercept)
        self._stats = stats
        self._prior = prior
        self._intercept = intercept
        self._workers = workers
        self._solution = solution or prior._solve(stats, intercept, workers)
        self._models = stats.schema.batch.shape
        self._coef: Distribution | None = None

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return list(self._stats.schema.terms(self._intercept))

    @property
    def n(self) -> Values:
        """The rows counted."""
        return self._stats.n

    @property
    def stats(self) -> SufficientStats:
        """The sufficient statistics of the rows."""
        return self._stats

    @property
    def intercept(self) -> bool:
        """Whether the first coefficient is an intercept."""
        return self._intercept

    @property
    def formula(self) -> str | None:
        """The formula that the model was fitted with, if any."""
        formula = self._stats.schema.formula
        return None if formula is None else formula.text

    @property
    def groups(self) -> NDArray[Any] | None:
        """The sorted labels of the groups, one for each model; None without ``groups=``."""
        return self._stats.groups

    @property
    def ok(self) -> Values:
        """Whether each model has a proper posterior. The results of the others are NaN."""
        return self._solution.ok[self._each]

    @property
    def _each(self) -> Any:
        """The index that takes a solution's values to one for each model, or a bare one."""
        return slice(None) if self._models else 0

    @property
    def prior(self) -> Any:
        """The prior, with any values that the data chose filled in."""
        if self._solution.shared_prior is not None:
            return self._solution.shared_prior.gaussian
        tuned = {name: values[self._each] for name, values in self._solution.tuned().items()}
        return self._prior._with(tuned) if tuned else self._prior

    @property
    def coef(self) -> Distribution:
        """The distribution of the coefficients, (q,), with σ² integrated out."""
        if self._coef is None:
            solution = self._solution
            self._coef = solution.distribution(
                coefficients(solution.coef.shape[1], self._intercept, self._models)
            ).labelled(self._stats.schema.coef_axes[self._intercept])
        return self._coef

    @property
    def noise_var(self) -> Distribution:
        """The distribution of σ², which is a point where it is known."""
        return self._solution.noise_var(self._each).labelled(self._stats.schema.model_axes)

    @property
    def hyper(self) -> Distribution | None:
        """The distribution of the prior's scale; None unless that has a hyperprior."""
        hyper = self._solution.hyper(self._each)
        return hyper and hyper.labelled(self._stats.schema.model_axes)

    @property
    def log_evidence(self) -> Values:
        """The log marginal likelihood. It raises where a slope's prior is flat."""
        return self._solution.log_evidence()[self._each]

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
            default is that column of ``X``. Under `Pooled`, an unseen label gets the prior.

        Returns
        -------
        Distribution
            Of shape (m,); (B, m) for a stack, and (m, k) for k responses. If X is a Dask
            collection, each result is a Dask array.
        """
        if noise is not True:
            noise = flag(noise, "noise")
        schema = self._stats.schema
        if weights is None and groups is None and schema.takes_plain_rows:
            quick = self._solution.predict_plain(X, noise)
            if quick is not None:
                return quick
        if type(X) is not np.ndarray and has_lazy_rows(X, schema.p):
            each = partial(self._predict, noise=noise, is_block=True)
            axis = -2 if schema.batch.kind == "response" else -1
            lazy = LazyPredictive(
                each, axis, X=X, weights=weights, groups=schema.batch.boxed(groups)
            )
            return cast(Distribution, lazy)
        return self._predict(X, noise, weights, groups)

    def _predict(
        self, X: Any, noise: bool, weights: Any, groups: Any, is_block: bool = False
    ) -> Distribution:
        schema, pooled = self._stats.schema, self._solution.shared_prior is not None
        rows = schema.read_new(X, weights, groups, noise=noise, allow_unseen=pooled)
        (first, *others), result = rows.arrays, None
        # Blocks draw together through the coefficients, which the quick way omits for a lone row.
        plain = type(rows.noise) is float and rows.noise == noise and not (self._models or is_block)
        if plain and not others and first is not X and first.ndim == 2 and not rows.bare:
            result = self._solution.predict_plain(first, noise)
        if result is None:
            result = self._ask(
                rows.arrays,
                rows.unseen,
                ones=True,
                bare=rows.bare,
                models_last=schema.batch.kind == "response",
                index=rows.models,
                noise=0.0 if rows.noise is None else rows.noise,
                names=schema.names,
            )
        if rows.noise is None:
            result = MeanOnly(result, schema.why_lacking("weights"))
        return result.labelled(rows.axes)

    def contrast(self, L: Any) -> Distribution:
        """Return the distribution of ``L @ coef``, for L of shape (m, q) or (q,).

        A frame, a pandas Series or a mapping is matched to `names`, with zero for those it lacks.
        """
        L = contrast_rows(L, self._solution.coef.shape[1], lambda: self.names)
        axes = self._stats.schema.model_axes + (Axis("contrast"),) * (L.ndim - 1)
        return self._ask((np.atleast_2d(L),), bare=L.ndim == 1).labelled(axes)

    def _ask(self, rows: Any, unseen: Any = (), **layout: Any) -> Distribution:
        solution, models, q = self._solution, self._models, self._solution.coef.shape[1]
        if len(unseen):
            solution, layout["index"] = solution.with_unseen(layout["index"], unseen)
            models = (len(solution.coef),)
        query = Query(rows, q, self._intercept, models, **layout)
        with in_range("the results at these rows", "rescale X"):
            result = solution.distribution(query)
            if not (query.noisy or (self._intercept and layout.get("ones"))):
                self._check_underflow(result, query)
        return result

    def _check_underflow(self, result: Distribution, query: Query) -> None:
        """With no noise and no intercept to add to it, the variance at a tiny row can vanish."""
        if not (np.abs(result.mean) < 1e-20).any():
            return
        sigma = np.sqrt(np.nanmax(np.append(self.noise_var.quantile(0.5), 0)))
        faint = np.abs(result.mean) < 1e-130 * max(sigma, 1)
        if not (sigma and faint.any()):
            return
        if not (faint := faint & (result.std < 1e-150 * max(sigma, 1))).any():
            return
        sizes = query.by_blocks(lambda block: np.abs(block.matrix()).max(axis=-1, initial=0))
        sizes = query.arrange(np.broadcast_to(sizes, (math.prod(query.lines), query.m)))
        if (faint & ((result.mean != 0) | ((sizes > 0) & (sizes < 1e-20)))).any():
            raise beyond_range("the variance at these rows", "underflow", "rescale X")

    def sample(self, size: Size = None, *, rng: Seed = None) -> Draws:
        """Return joint draws ``(coef, noise_var)``, with the axes of ``size`` first."""
        shape = draw_shape(size, self._solution.coef.size)
        coef, noise_var = self._solution.draw(math.prod(shape), generator_for(rng))
        shape += self._models
        return Draws(coef.reshape(shape + coef.shape[2:]), noise_var.reshape(shape)[()])

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
        missing: str = "raise",
    ) -> "Posterior":
        """Return the posterior given the old rows and these, under the prior as first given.

        A vector ``X`` is one row, unless p is 1. The other arguments are those of `blm.fit`, and
        ``groups`` may bring new labels. After a formula, ``X`` is a frame that also holds ``y``.
        """
        rows = {"X": X, "y": y, "weights": weights, "counts": counts, "groups": groups}
        stats = add_rows(self._stats, missing, self._workers, **rows)
        self._prior._check_range(stats)
        posterior = Posterior(stats, self._prior, self._intercept, self._workers)
        posterior._warn_of_failures()
        return posterior

    def _warn_of_failures(self) -> None:
        if self._stats._batch is not None and not (ok := self._solution.ok).all():
            first, failed = int(ok.argmin()), np.count_nonzero(~ok)
            warnings.warn(
                f"{failed:,} of {self._stats._batch.describe()} had no proper posterior, "
                f"and so NaN results; see post.ok. The first is {self._stats._batch.name(first)}, "
                f"and post[{first}] says why{self._range_error(first)}",
                ImproperPosteriorWarning,
                stacklevel=3,
            )

    def _range_error(self, model: int) -> str:
        """Return the end of a warning, where the cause is not that the posterior is improper."""
        try:
            self[model]
        except ValueError as error:
            return "" if isinstance(error, ImproperPosteriorError) else f": {error}"
        return ""

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not self._models:
            raise TypeError("this posterior is of one model, so it has no length or index")
        return self._models[0]

    def __getitem__(self, index: Any) -> "Posterior":
        """Return one model by position, or a smaller batch for a slice, a mask or indices.

        One model with no proper posterior raises the error that its own fit would.
        """
        if isinstance(index, (slice, list)) or np.ndim(index) == 1:
            models = np.arange(len(self))[index]
        else:
            models = position_in(index, len(self), "models")
        prior = self._solution.shared_prior or self._prior
        return Posterior(self._stats._select(models), prior, self._intercept, self._workers)

    def group(self, label: Any) -> "Posterior":
        """Return the model of the group with this label."""
        if self._stats._batch is None or self.groups is None:
            raise ValueError("this posterior has no groups; pass groups= to fit")
        return self[int(self._stats._batch.locate([label])[0])]

    def stream(self, forget: float = 1.0) -> "Stream":
        """Return a `Stream` that carries on from these rows, which all start at age 0."""
        from blm.online.stream import Stream  # which is built on this class

        self._stats._require_one_model("a stream")
        return Stream._after(self._stats, self._prior, self._intercept, forget)

    def shrinkage(self) -> Shrinkage:
        """Return the directions of the slopes, and the share of least squares kept along each.

        A tuned prior is held at `prior`. See `Shrinkage` for the shapes.
        """
        return shrinkage(self)

    def loo(
        self, X: Any, y: Any = None, *, weights: Any = None, counts: Any = None, groups: Any = None
    ) -> Distribution:
        """Return the exact predictive of each fitted row from all the others, in the shape of y.

        The arguments must be those of the fit. The prior's covariance is held as `prior` has it on
        all the rows, and σ² is estimated again. A row with a missing value gives NaN. After a
        formula, ``X`` is the frame and ``y`` is left out.
        """
        return loo(self, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def diagnose(
        self,
        X: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
    ) -> list[Finding]:
        """Return what is wrong with the model, in plain words with remedies: often nothing.

        With the fitted rows, as `loo` takes them, it also checks outliers, leverage and
        calibration. Each finding is a `str` with a ``kind``.
        """
        return diagnose(self, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def _require_conjugate(self, check: str) -> None:
        if type(self) is not Posterior:
            raise TypeError(
                f"{check} needs one Gaussian prior, which a {type(self).__name__} does not have; "
                "check a model from blm.fit"
            )

    def _untuned_prior(self, check: str) -> Prior:
        """Return the conjugate prior that a check holds fixed, or raise if there is none."""
        self._require_conjugate(check)
        tuned = {name: values[self._each] for name, values in self._solution.held().items()}
        prior = self._solution.shared_prior or (self._prior._with(tuned) if tuned else self._prior)
        if prior._per_model is not None:
            raise ValueError(
                f"{check} needs one prior, but each model of this batch tunes its own; "
                "pass one model's rows, such as post[i].stats"
            )
        return prior

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table of the coefficients, with central intervals at ``level``."""
        return summarize_posterior(
            self._stats, self.prior, self.names, self.coef, self.noise_var, level
        )

    def to_pandas(self, level: float = 0.95) -> Any:
        """Return the columns ``mean``, ``std``, ``lower`` and ``upper``, indexed by term.

        In a batch the index has the model, response or group first.
        """
        return self.summary(level).to_pandas()

    def _state(self) -> dict[str, Any]:
        return {
            "stats": self._stats._state(),
            "prior": self._prior._state(),
            "intercept": self._intercept,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Posterior":
        stats, prior = (
            SufficientStats._from_state(state["stats"]),
            Prior._from_state(state["prior"]),
        )
        return cls(stats, prior, flag(state["intercept"], "intercept"))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_state, (self._state(),)

    def __repr__(self) -> str:
        return f"Posterior({self._stats._describe()}, prior={self._prior!r})"
